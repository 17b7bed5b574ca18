package control

import (
	"cmp"
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// UpdateRequest changes the settings that it has.
type UpdateRequest struct {
	Name     *string
	Metadata map[string]any // replaces all of it, unless it is nil
	// Lifetime counts from the request.
	Lifetime time.Duration
	Idle     *IdleRequest
	Network  *store.NetworkChange `json:",omitempty"`
	Lease    LeaseUpdate          `json:",omitzero"`
	// Passes gives the caller some.
	Passes bool `json:",omitempty"`
}

// Update queues a change of a sandbox's settings. key is as for Create.
func (c *Control) Update(ctx context.Context, key, id string, r UpdateRequest) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeManage)
	if err != nil {
		return store.Operation{}, err
	}
	if err := firstError(
		checkText("name", *cmp.Or(r.Name, new("")), maxNameBytes), checkMetadata(r.Metadata),
		checkDuration("lifetime", r.Lifetime), cmp.Or(r.Idle, &IdleRequest{}).check(), r.Lease.check(),
		c.admitPolicy(ctx, who, cmp.Or(r.Network, &store.NetworkChange{}).Policy, "network_policy.policy"),
	); err != nil {
		return store.Operation{}, err
	}
	changes := &store.Changes{Name: r.Name, Metadata: r.Metadata, Deadline: deadlineAfter(r.Lifetime), Network: r.Network, Lease: r.Lease.change()}
	if r.Passes {
		changes.PassHolder = new(who.holder())
	}
	if r.Idle != nil {
		changes.Idle = new(c.resolveIdle(*r.Idle))
	}
	return c.enqueue(ctx, who, key, id, r, store.Update, store.OperationOptions{Changes: changes})
}

// SetIdleTimeout changes the timeout and keeps its action, starts the idle clock again, and returns once that is done.
func (c *Control) SetIdleTimeout(ctx context.Context, key, id string, timeout time.Duration) (Sandbox, error) {
	_, sandbox, err := c.permitOn(ctx, apiv1.ScopeManage, id)
	switch {
	case err != nil:
		return Sandbox{}, err
	case timeout == 0:
		return Sandbox{}, errs.Field("timeout", "is required")
	case len(sandbox.Lifetime.Stages) > 0:
		return Sandbox{}, errs.New(errs.Precondition, "the sandbox has stages rather than one timeout: change its auto_lifecycle with PATCH")
	}
	op, err := c.Update(ctx, key, id, UpdateRequest{Idle: &IdleRequest{Timeout: timeout, Action: sandbox.Lifetime.IdleAction}})
	if err == nil {
		err = c.complete(ctx, op)
	}
	if err != nil {
		return Sandbox{}, err
	}
	sandbox, err = c.store.Sandbox(ctx, id)
	return c.describe(sandbox), err
}

func (c *Control) apply(ctx context.Context, sandbox store.Sandbox, changes store.Changes) error {
	s := sandbox.Settings
	s.Name = *cmp.Or(changes.Name, &s.Name)
	s.Lifetime.Deadline = cmp.Or(changes.Deadline, s.Lifetime.Deadline)
	s.Lifetime.Idle = *cmp.Or(changes.Idle, &s.Lifetime.Idle)
	s.Lifetime.Lease = changedLease(s.Lifetime.Lease, changes.Lease)
	if changes.PassHolder != nil {
		s.PassHolders = withHolder(s.PassHolders, *changes.PassHolder)
	}
	if changes.Metadata != nil {
		s.Metadata = changes.Metadata
	}
	if changes.Network != nil {
		s.Network = changes.Network.Policy
	}
	if err := c.store.SetSettings(ctx, sandbox.ID, s); err != nil {
		return err
	}
	c.withEntry(sandbox.ID, func(e *entry) {
		e.lifetime, e.passHolders = s.Lifetime, s.PassHolders
		e.touch()
	})
	if changes.Network != nil {
		c.reviewVisits(func(v *visit) bool { return v.sandbox == sandbox.ID })
	}
	return c.enforce(ctx, sandbox.ID, s, changes)
}
