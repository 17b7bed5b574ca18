package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// details are an audit record's. Those that are empty are left out.
type details = map[string]string

// authorOf says on whose behalf a call is made.
func authorOf(ctx context.Context) store.Author {
	origin := originOf(ctx)
	address, _ := origin.Address.MarshalText() // never fails, and is empty for none
	by := store.Author{Actor: audit.Anonymous, RequestID: origin.RequestID, Address: string(address), Traceparent: origin.Traceparent}
	if v, visiting := ctx.Value(visitKey{}).(*visit); visiting {
		by.Actor = cmp.Or(v.tokenID, audit.Admin)
	}
	return by
}

// ownFacts are the details that hutch makes up itself. They are not masked, or a caller could hide them by marking them.
var ownFacts = []string{
	"address", "bytes", "call", "exit_code", "ip", "operation", "port", "reason", "secret", "session", "status", "template_digest", "token",
	"snapshot", "parent", "volumes", "webhook", "destination",
}

// compose leaves a failure's message out, since that may quote a request or name the host's files.
func (c *Control) compose(chain, sandbox string, by store.Author, action string, failure error, facts details) apiv1.AuditRecord {
	r := apiv1.AuditRecord{
		Chain: chain, SandboxID: sandbox, Actor: cmp.Or(by.Actor, audit.Hutch), Action: action, Outcome: apiv1.AuditOK,
		Details: overlay(facts, details{audit.DetailRequestID: by.RequestID, "address": by.Address}),
	}
	// A refused request may name another project's sandbox, and masking would confirm a guess at that one's values.
	var own bool
	var hide masks
	if c.withEntry(sandbox, func(e *entry) { own = e.project == chain }); own || chain == apiv1.ServerChain {
		hide = c.masksIn(sandbox)
	}
	for key, value := range r.Details {
		if !slices.Contains(ownFacts, key) {
			r.Details[key] = hide.text(value)
		}
	}
	if failure != nil {
		classified := errs.From(failure)
		r.Outcome, r.Details["error"], r.Details["reason"] = apiv1.AuditFailed, string(classified.Class), classified.Detail("reason")
		if errors.Is(failure, context.Canceled) {
			r.Details["error"] = "cut short"
		}
	}
	return r
}

// record notes what the caller of a request did, or failed to do.
func (c *Control) record(ctx context.Context, sandbox, action string, failure error, facts details) {
	c.options.Audit.Add(c.compose(projectOf(ctx), sandbox, authorOf(ctx), action, failure, facts))
}

// recordBounded is record, for what comes in numbers within one session.
func (c *Control) recordBounded(ctx context.Context, sandbox, action string, failure error, facts details) {
	c.options.Audit.AddBounded(c.compose(projectOf(ctx), sandbox, authorOf(ctx), action, failure, facts))
}

func projectOf(ctx context.Context) string { return ctx.Value(visitKey{}).(*visit).project }

// refusalReasons tell hutch's own refusals from a guest's or a registry's.
var refusalReasons = []string{
	apiv1.ReasonMissingScope, apiv1.ReasonBeyondBounds, apiv1.ReasonTokenRotated, string(egress.OverCeiling), string(egress.ClosedRange),
}

// recordRefusal is told every outcome of a request, and for any other only says whose that is. project is empty if the token is not known.
func (c *Control) recordRefusal(ctx context.Context, project, tokenID string, outcome error) {
	if introduce(ctx, project, tokenID); outcome == nil {
		return
	}
	failure, by, origin := errs.From(outcome), authorOf(ctx), originOf(ctx)
	_, isHidden := errors.AsType[hiddenError](outcome)
	if !isHidden && !slices.Contains([]errs.Class{errs.Unauthorized, errs.OverQuota, errs.RateLimited}, failure.Class) &&
		!slices.Contains(refusalReasons, failure.Detail("reason")) {
		return
	}
	if project != "" {
		by.Actor = cmp.Or(tokenID, audit.Admin)
	}
	facts := details{"call": origin.Call, "scope": failure.Detail("scope"), "field": failure.Detail("field"), "quota": failure.Detail("quota")}
	// In the caller's own chain, this would tell it that the record exists.
	if isHidden {
		facts["project"], project = project, ""
	}
	if sandboxID.check("", origin.SandboxID) != nil {
		origin.SandboxID = ""
	}
	r := c.compose(cmp.Or(project, apiv1.ServerChain), origin.SandboxID, by, "request", outcome, facts)
	r.Outcome = apiv1.AuditRefused
	c.options.Audit.AddBounded(r)
}

func (c *Control) recordOperation(sandbox store.Sandbox, op store.Operation, failure error) {
	facts := details{"operation": op.ID, "cause": op.Options.Cause, "snapshot": op.SnapshotID}
	if op.Action == store.Create {
		facts = overlay(facts, details{
			"template": sandbox.Template, "template_digest": sandbox.TemplateDigest, "runtime": sandbox.Runtime.Name, "size": inJSON(sandbox.Size),
			"parent": sandbox.ParentID,
		})
		if len(sandbox.Volumes) > 0 {
			facts["volumes"] = inJSON(sandbox.Volumes)
		}
		if sandbox.Network != nil {
			facts["network_policy"] = inJSON(sandbox.Network.WithoutValues())
		}
	} else if changes := op.Options.Changes; changes != nil {
		var changed []string
		for name, has := range map[string]bool{
			"name": changes.Name != nil, "metadata": changes.Metadata != nil, "lifetime": !changes.Deadline.IsZero(), "idle": changes.Idle != nil,
			"lease": changes.Lease != store.LeaseChange{}, "passes": changes.PassHolder != nil,
		} {
			if has {
				changed = append(changed, name)
			}
		}
		if changes.Network != nil {
			changed, facts["network_policy"] = append(changed, "network_policy"), inJSON(changes.Network.Policy.WithoutValues())
		}
		facts["changed"] = strings.Join(sortedSet(changed), ",")
	}
	c.options.Audit.Add(c.compose(sandbox.ProjectID, sandbox.ID, op.Options.By, "sandbox."+string(op.Action), failure, facts))
}

// recordDecision is called by a sandbox's gateway, as often as its guest likes.
func (c *Control) recordDecision(sandbox string, d egress.Decision) {
	var project string
	if c.withEntry(sandbox, func(e *entry) { project = e.project }); project == "" {
		return // a template's boot, which has no network
	}
	c.options.Metrics.Decision(d)
	action := "network.connect"
	if d.Secret != "" {
		action = "secret.use"
	} else if d.Protocol == egress.DNS {
		action = "network.lookup"
	}
	// A name arrives in lower case, where a value would not be found as it is.
	if slices.ContainsFunc(c.masksIn(sandbox), func(m *mask.Mask) bool { return m.Within(d.Name) }) {
		d.Name = strings.Repeat("*", len(d.Name))
	}
	shown := d.Present()
	facts := details{"protocol": shown.Protocol, "host": d.Name, "ip": shown.Address, "rule": d.Rule, "reason": shown.Reason, "secret": d.Secret}
	if d.Port != 0 {
		facts["port"] = decimal(d.Port)
	}
	r := c.compose(project, sandbox, store.Author{Actor: audit.Guest}, action, nil, facts)
	r.Outcome = cmp.Or(map[egress.Outcome]string{egress.Denied: apiv1.AuditRefused, egress.Failed: apiv1.AuditFailed}[d.Outcome], r.Outcome)
	c.options.Audit.AddBounded(r)
}

func inJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // plain data
	return strings.TrimSpace(text.String())
}

func decimal[Number int | int64 | uint16](n Number) string { return strconv.FormatInt(int64(n), 10) }
