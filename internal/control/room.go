package control

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

var errDeletedInQueue = errs.New(errs.NotFound, "the sandbox was deleted while it waited for memory").With("resource", "sandbox")

func demandOf(s store.Sandbox, from node.Origin) node.Demand {
	return node.Demand{Project: s.ProjectID, SandboxID: s.ID, Spec: specOf(s), From: from, Selector: s.NodeSelector}
}

// roomForNew looks at the quota first, since a request that is bound to fail would hold up every project behind it.
func (c *Control) roomForNew(ctx context.Context, who *caller, s store.Settings, discardMemory bool) (*node.Room, error) {
	c.mu.Lock()
	err := c.checkWithin(who.project.Quota, who.project.ID, usageOfSandboxes(1, s.Size))
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return c.awaitRoom(ctx, demandOf(store.Sandbox{ProjectID: who.project.ID, Settings: s}, node.Origin{SnapshotID: s.FromSnapshot, DiscardMemory: discardMemory}))
}

// takeRoom waits for the memory of a sandbox that is recorded, for as long as that is wanted. Most creates have waited before they were
// recorded, so that they could be refused outright.
func (c *Control) takeRoom(ctx context.Context, sandbox store.Sandbox, from node.Origin) (started func(), err error) {
	var room *node.Room
	var wanted context.Context
	if c.withEntry(sandbox.ID, func(e *entry) { room, e.room, wanted = e.room, nil, e.wanted }); room == nil {
		waiting, release := endingWith(ctx, wanted)
		defer release()
		if deadline := sandbox.Lifetime.Deadline; !deadline.IsZero() {
			waiting, release = context.WithDeadlineCause(waiting, deadline, errDeletedInQueue)
			defer release()
		}
		if room, err = c.awaitRoom(waiting, demandOf(sandbox, from)); err != nil {
			return nil, err
		}
	}
	defer timing.End(ctx, "queue")
	if err := room.Take(ctx, sandbox.ID); err != nil {
		room.Started()
		return nil, err
	}
	return room.Started, nil
}

func (c *Control) awaitRoom(ctx context.Context, d node.Demand) (*node.Room, error) {
	ctx, release := endingWith(ctx, c.serving)
	defer release()
	return c.node.AwaitRoom(ctx, d)
}

// endingWith returns a context that also ends when other does, with that one's cause.
func endingWith(ctx, other context.Context) (_ context.Context, release func()) {
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { end(context.Cause(other)) })
	return ctx, func() { stop(); end(nil) }
}
