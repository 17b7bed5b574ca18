package control

import (
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

var errDeletedInQueue = errs.New(errs.NotFound, "the sandbox was deleted while it waited for memory").With("resource", "sandbox")

// roomForNew looks at the quota first, since a request that is bound to fail would hold up every project behind it.
func (c *Control) roomForNew(ctx context.Context, who *caller, size runtime.Size) (started func(), err error) {
	c.mu.Lock()
	err = c.checkWithin(who.project.Quota, who.project.ID, size)
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return c.awaitRoom(ctx, who.project.ID, size)
}

// roomFor waits for the memory that a wake needs. A create has waited before it was recorded, so that it could be refused outright.
func (c *Control) roomFor(ctx context.Context, sandbox store.Sandbox, op store.Operation) (started func(), err error) {
	var wanted context.Context
	c.withEntry(sandbox.ID, func(e *entry) { started, wanted = e.started, e.wanted })
	if !wakes(op.Action) || !slices.Contains([]node.State{node.Stopped, node.Suspended}, c.node.Status(sandbox.ID).State) {
		return started, nil
	}
	ctx, release := endingWith(ctx, wanted)
	defer release()
	if deadline := sandbox.Lifetime.Deadline; !deadline.IsZero() {
		ctx, release = context.WithDeadlineCause(ctx, deadline, errDeletedInQueue)
		defer release()
	}
	return c.awaitRoom(ctx, sandbox.ProjectID, sandbox.Size)
}

func (c *Control) awaitRoom(ctx context.Context, project string, size runtime.Size) (started func(), err error) {
	ctx, release := endingWith(ctx, c.serving)
	defer release()
	return c.node.AwaitRoom(ctx, project, size)
}

// endingWith returns a context that also ends when other does, with that one's cause.
func endingWith(ctx, other context.Context) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { end(context.Cause(other)) })
	return ctx, func() { stop(); end(nil) }
}
