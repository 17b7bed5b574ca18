package control

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

var errDeletedInQueue = errs.New(errs.NotFound, "the sandbox was deleted while it waited for memory").With("resource", "sandbox")

// roomForNew looks at the quota first, since a request that is bound to fail would hold up every project behind it.
func (c *Control) roomForNew(ctx context.Context, who *caller, s store.Settings) (started func(), err error) {
	c.mu.Lock()
	err = c.checkWithin(who.project.Quota, who.project.ID, usageOfSandboxes(1, s.Size))
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return c.awaitRoom(ctx, who.project.ID, s.Size, node.Origin{SnapshotID: s.FromSnapshot})
}

// roomToCreate seldom waits. Most creates have, before they were recorded, so that they could be refused outright.
func (c *Control) roomToCreate(ctx context.Context, sandbox store.Sandbox, snapshot string) (started func(), err error) {
	if c.withEntry(sandbox.ID, func(e *entry) { started, e.started = e.started, nil }); started != nil {
		return started, nil
	}
	return c.roomFor(ctx, sandbox, node.Origin{SnapshotID: snapshot})
}

// roomFor waits for the memory of a sandbox that is recorded, for as long as that is wanted.
func (c *Control) roomFor(ctx context.Context, sandbox store.Sandbox, from node.Origin) (started func(), err error) {
	var wanted context.Context
	c.withEntry(sandbox.ID, func(e *entry) { wanted = e.wanted })
	ctx, release := endingWith(ctx, wanted)
	defer release()
	if deadline := sandbox.Lifetime.Deadline; !deadline.IsZero() {
		ctx, release = context.WithDeadlineCause(ctx, deadline, errDeletedInQueue)
		defer release()
	}
	return c.awaitRoom(ctx, sandbox.ProjectID, sandbox.Size, from)
}

func (c *Control) awaitRoom(ctx context.Context, project string, size runtime.Size, from node.Origin) (started func(), err error) {
	ctx, release := endingWith(ctx, c.serving)
	defer release()
	return c.node.AwaitRoom(ctx, project, size, from)
}

// endingWith returns a context that also ends when other does, with that one's cause.
func endingWith(ctx, other context.Context) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { end(context.Cause(other)) })
	return ctx, func() { stop(); end(nil) }
}
