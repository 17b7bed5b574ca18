package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// admitPolicy checks one, if it is given, against the token's bounds and the operator's settings.
// It fills in the names of secrets that it has by ID.
func (c *Control) admitPolicy(ctx context.Context, who *caller, policy *egress.Policy, field string) error {
	if policy == nil {
		return nil
	}
	checks := []error{checkEgress(field+".egress.", *policy, who.token.Grant.Egress), c.node.AdmitPolicy(*policy, field)}
	for i, rule := range policy.SecretRules {
		at := fmt.Sprintf("%s.network_credential_rules[%d]", field, i)
		for j := range rule.Headers {
			if header := &rule.Headers[j]; header.Value == "" {
				checks = append(checks, c.findSecret(ctx, who, fmt.Sprintf("%s.credential_header_bindings[%d]", at, j), &header.Secret, header.SecretID))
			}
		}
		for j := range rule.Swaps {
			checks = append(checks, c.findSecret(ctx, who, fmt.Sprintf("%s.placeholder_bindings[%d]", at, j), &rule.Swaps[j].Secret, ""))
		}
	}
	return firstError(checks...)
}

func (c *Control) findSecret(ctx context.Context, who *caller, binding string, name *string, id string) error {
	field := binding + ".secret"
	if err := who.require(apiv1.ScopeSecretsUse); err != nil {
		return err
	} else if id != "" {
		if field = binding + ".credential_reference_id"; uuid.Validate(id) != nil {
			return errs.Field(field, "must be a secret's ID, which is a UUID")
		}
	} else if err := who.mayUseSecret(field, *name); err != nil {
		return err
	}
	record, err := c.store.Secret(ctx, who.project.ID, cmp.Or(id, *name))
	switch {
	case errors.Is(err, errs.NotFound):
		return errs.Field(field, "%v: store it with `hutch secret set`", err)
	case err == nil && !within(who.token.Grant.Secrets, record.Name):
		return beyond(field, "the token may not use that secret")
	case err == nil && *name != "" && *name != record.Name:
		return errs.Field(field, "is the ID of %s, and not of the secret that is named beside it", record.Name)
	}
	*name = record.Name
	return err
}

// NetworkPolicy returns a sandbox's, if it was given one.
func (c *Control) NetworkPolicy(ctx context.Context, id string) (egress.Policy, error) {
	sandbox, err := c.Sandbox(ctx, id)
	if err == nil && sandbox.Network == nil {
		err = errs.New(errs.NotFound, "the sandbox has no network policy, and so no network").With("resource", "network_policy")
	}
	return sandbox.Policy(), err
}

// NetworkEvents lists a sandbox's that changed after a number, oldest first. With outcomes, it lists only those.
func (c *Control) NetworkEvents(
	ctx context.Context, id string, outcomes []egress.Outcome, afterSeq uint64, limit int,
) (page []gateway.Event, more bool, err error) {
	if _, err := c.Sandbox(ctx, id); err != nil {
		return nil, false, err
	}
	page = slices.DeleteFunc(c.node.NetworkEvents(id), func(e gateway.Event) bool {
		return e.Seq <= afterSeq || len(outcomes) > 0 && !slices.Contains(outcomes, e.Outcome)
	})
	return page[:min(len(page), limit)], len(page) > limit, nil
}

// egressDuring covers all of the sandbox's processes: the gateway sees packets, and not who sent them.
func (c *Control) egressDuring(id string, began, ended time.Time) egress.Report {
	var decisions []egress.Decision
	for _, e := range c.node.NetworkEvents(id) {
		if !e.Last.Before(began) && !e.First.After(ended) {
			decisions = append(decisions, e.Decision)
		}
	}
	return egress.Summarize(decisions)
}

// enforce comes after the record, so that a server that dies between the two leaves the operation to be done again.
func (c *Control) enforce(ctx context.Context, id string, settings store.Settings, changes store.Changes) error {
	if changes.Network == nil {
		return nil
	}
	return c.node.SetPolicy(ctx, id, settings.Policy())
}
