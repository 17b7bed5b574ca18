package control

import (
	"context"
	"errors"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// reasonLost is for a machine that ended unseen.
const reasonLost = "machine_lost"

func (c *Control) act(ctx context.Context, sandbox store.Sandbox, op store.Operation) (err error) {
	started, err := c.roomFor(ctx, sandbox, op)
	if err != nil {
		return err
	}
	defer started()
	switch op.Action {
	case store.Create:
		return c.node.Create(ctx, sandbox.ID,
			node.Spec{TemplateDigest: sandbox.TemplateDigest, Runtime: sandbox.Runtime, Size: sandbox.Size, Limits: sandbox.Limits}, sandbox.Policy())
	case store.Pause:
		err = c.node.Pause(ctx, sandbox.ID)
	case store.Suspend:
		err = c.node.Suspend(ctx, sandbox.ID)
	case store.Stop, store.Kill:
		return c.node.Stop(ctx, sandbox.ID, sandbox.Runtime, op.Action == store.Stop)
	case store.Update:
		return c.apply(ctx, sandbox, *op.Options.Changes)
	case store.Resume, store.Restore:
		// Both promise the processes back, which a start from the disk would break unseen.
		if err = node.ErrNotResident; c.node.Status(sandbox.ID).State != node.Stopped {
			return c.node.Wake(ctx, sandbox.ID, sandbox.Runtime, false)
		}
	case store.Wake, store.Start:
		// A server that died in the midst of this has left the state as Starting.
		boots := during(op, sandbox.Condition).State == store.Starting || c.node.Status(sandbox.ID).State == node.Stopped
		if boots {
			c.withEntry(sandbox.ID, func(e *entry) { e.boots++ })
		}
		if err := c.node.Wake(ctx, sandbox.ID, sandbox.Runtime, op.Options.DiscardMemory); err != nil || !boots {
			return err
		}
		return c.node.StartTemplate(ctx, sandbox.ID, sandbox.TemplateDigest)
	case store.Delete:
		return c.node.Remove(ctx, sandbox.ID, sandbox.Runtime)
	default:
		return errs.New(errs.Precondition, "a newer hutch asked to %s the sandbox: upgrade hutch", op.Action)
	}
	if errors.Is(err, node.ErrNotResident) {
		return notRunning(sandbox.ID, observe(sandbox.Condition, c.node.Status(sandbox.ID)))
	}
	return err
}

func wakes(action store.Action) bool {
	return slices.Contains([]store.Action{store.Wake, store.Start, store.Resume, store.Restore}, action)
}

// during is a sandbox's condition while op runs.
func during(op store.Operation, c store.Condition) store.Condition {
	inMemory := c.State == store.Running || c.State == store.Paused
	switch {
	case op.Action == store.Delete:
		c.State = store.Deleting
	case op.Action == store.Pause && c.State == store.Running:
		c.State = store.Pausing
	case op.Action == store.Suspend && inMemory:
		c.State = store.Suspending
	case (op.Action == store.Stop || op.Action == store.Kill) && inMemory:
		c.State = store.Stopping
	case !wakes(op.Action), c.State == store.Running:
	case c.State == store.Paused:
		c.State = store.Resuming
	case c.State == store.Suspended && !op.Options.DiscardMemory:
		c.State = store.Restoring
	case c.State == store.Resuming, c.State == store.Restoring:
	case op.Action == store.Wake, op.Action == store.Start:
		c.State = store.Starting
	}
	return c
}

func (c *Control) after(op store.Operation, before store.Condition, failure error) store.Condition {
	if op.Action == store.Delete || op.Action == store.Create && failure != nil {
		return store.Condition{State: store.Deleted}
	}
	state, rests := map[store.Action]store.State{
		store.Pause: store.Paused, store.Suspend: store.Suspended, store.Stop: store.Stopped, store.Kill: store.Stopped,
	}[op.Action]
	if !rests || failure != nil {
		return observe(before, c.node.Status(op.SandboxID))
	}
	// What the application put to sleep, only the application wakes.
	if byApplication := asleep(store.Sandbox{Condition: before}) && before.Reason != causeIdle; op.Options.Cause == causeIdle && !byApplication {
		return store.Condition{State: state, Reason: causeIdle, Message: "it was idle"}
	}
	return store.Condition{State: state}
}

// observe is the condition of a sandbox whose machine has that status.
func observe(recorded store.Condition, status node.Status) store.Condition {
	switch {
	case status.State == node.Running:
		return store.Condition{State: store.Running}
	case status.State == node.Paused:
		recorded.State = store.Paused
		return recorded
	case status.State == node.Suspended:
		recorded.State = store.Suspended
		return recorded
	case status.Ending != nil && status.Ending.Cause == runtime.CausePowerOff:
		return store.Condition{State: store.Stopped, Reason: string(status.Ending.Cause), Message: status.Ending.Error()}
	case status.Ending != nil && (status.Ending.Cause != runtime.CauseFilesLost || recorded.State != store.Failed):
		return store.Condition{State: store.Failed, Reason: string(status.Ending.Cause), Message: status.Ending.Error()}
	case recorded.State == store.Stopped || recorded.State == store.Failed:
		return recorded
	default:
		return store.Condition{State: store.Stopped, Reason: reasonLost, Message: "its machine ended, as it does when the host restarts"}
	}
}
