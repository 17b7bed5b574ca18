package control

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// takeTurnToMove leaves a run's or a build's sandbox to end where it is.
func (c *Control) takeTurnToMove(sandbox store.Sandbox, state store.State) bool {
	return c.fleet != nil && !sandbox.Lifetime.Ephemeral &&
		c.fleet.TakeTurnToLeave(demandOf(sandbox, node.Origin{SandboxID: sandbox.ID}), state == store.Running)
}

// refuseUnseenLoss lets a wake take a sandbox back to what it last saved only if its caller could know that it had failed.
func (c *Control) refuseUnseenLoss(ctx context.Context, sandbox store.Sandbox, op store.Operation) error {
	if c.fleet == nil || op.Options.AfterFailure {
		return nil
	}
	status, err := c.node.Status(ctx, sandbox.ID)
	if e := status.Ending; err == nil && e != nil && (e.Cause == runtime.CauseNodeLost || e.Cause == runtime.CauseFilesLost) {
		return notRunning(sandbox.ID, observe(sandbox.Condition, status))
	}
	return err
}

// move goes by the recorded state, which stays as it is meanwhile. A paused sandbox ends up suspended, since to wake it would let it run.
func (c *Control) move(ctx context.Context, sandbox store.Sandbox) error {
	if err := c.fleet.Vacate(ctx, sandbox.ID, specOf(sandbox)); err != nil || sandbox.State != store.Running {
		return err
	}
	status, err := c.node.Status(ctx, sandbox.ID)
	if err != nil || status.State != node.Suspended {
		return err
	}
	return c.wake(ctx, sandbox, false, false)
}
