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

// act may note in op's outcome how it went.
func (c *Control) act(ctx context.Context, sandbox store.Sandbox, op *store.Operation) (err error) {
	switch op.Action {
	case store.Create:
		return c.makeSandbox(ctx, sandbox, op)
	case store.Checkpoint, store.Fork:
		return c.takeSnapshot(ctx, sandbox, *op)
	case store.Rollback:
		return c.rollBack(ctx, sandbox, *op)
	case store.Pause:
		err = c.node.Pause(ctx, sandbox.ID)
	case store.Suspend:
		err = c.node.Suspend(ctx, sandbox.ID, specOf(sandbox))
	case store.Move:
		return c.move(ctx, sandbox)
	case store.Stop, store.Kill:
		return c.node.Stop(ctx, sandbox.ID, specOf(sandbox), op.Action == store.Stop)
	case store.Update:
		return c.apply(ctx, sandbox, *op.Options.Changes)
	case store.Resume, store.Restore:
		// Both promise the processes back, which a start from the disk would break unseen.
		var status node.Status
		if status, err = c.node.Status(ctx, sandbox.ID); err == nil && status.State != node.Stopped {
			return c.wake(ctx, sandbox, false, false)
		}
		err = firstError(err, node.ErrNotResident)
	case store.Wake, store.Start:
		// A server that died in the midst of this has left the state as Starting.
		if err := c.refuseUnseenLoss(ctx, sandbox, *op); err != nil {
			return err
		}
		return c.wake(ctx, sandbox, op.Options.DiscardMemory, during(*op, sandbox.Condition).State == store.Starting)
	case store.Delete:
		return errors.Join(c.node.Delete(ctx, sandbox.ID, specOf(sandbox)), c.dropSnapshotsWith(ctx, sandbox))
	default:
		return errs.New(errs.Precondition, "a newer hutch asked to %s the sandbox: upgrade hutch", op.Action)
	}
	if errors.Is(err, node.ErrNotResident) {
		condition, err := c.observed(ctx, sandbox.ID, sandbox.Condition)
		return firstError(err, notRunning(sandbox.ID, condition))
	}
	return err
}

func specOf(s store.Sandbox) node.Spec {
	return node.Spec{TemplateDigest: s.TemplateDigest, Runtime: s.Runtime, Size: s.Size, Limits: s.Limits, Volumes: volumesOf(s)}
}

// makeSandbox leaves nothing if it fails, unless the next server is to try again.
func (c *Control) makeSandbox(ctx context.Context, sandbox store.Sandbox, op *store.Operation) error {
	err := c.startNew(ctx, sandbox, op)
	if err != nil && !isInterruption(ctx, err) {
		return errors.Join(err, c.node.Remove(ctx, sandbox.ID, sandbox.Runtime))
	}
	return err
}

func (c *Control) startNew(ctx context.Context, sandbox store.Sandbox, op *store.Operation) (err error) {
	from := node.Origin{SnapshotID: op.SnapshotID}
	if err := c.awaitSnapshot(ctx, sandbox, *op); err != nil {
		return err
	} else if op.SnapshotID != "" {
		source, err := c.store.SnapshotSettings(ctx, op.SnapshotID)
		if from.DiscardMemory = op.Options.DiscardMemory || source.OnlyFiles; err != nil {
			return err
		}
	}
	started, err := c.takeRoom(ctx, sandbox, from)
	if err != nil {
		return err
	}
	defer started()
	if op.SnapshotID == "" {
		op.Outcome.FromPool, err = c.node.Create(ctx, sandbox.ID, specOf(sandbox), sandbox.Policy(), node.CreateOptions{Template: sandbox.Template, NoPool: op.Options.NoPool})
		return err
	}
	booted, err := c.node.CreateFrom(ctx, sandbox.ID, op.SnapshotID, specOf(sandbox), sandbox.Policy(), from.DiscardMemory)
	if err != nil || !booted || op.Options.Idle {
		return err
	}
	return c.startTemplate(ctx, sandbox)
}

func (c *Control) startTemplate(ctx context.Context, sandbox store.Sandbox) error {
	template, err := c.node.Templates().Get(sandbox.TemplateDigest)
	if err != nil {
		return err
	}
	agent, err := c.node.Guest(ctx, sandbox.ID)
	if err != nil {
		return err
	}
	return node.StartTemplate(ctx, agent, template.Config)
}

// wake also runs the template's start command, if the sandbox boots or has just booted.
func (c *Control) wake(ctx context.Context, sandbox store.Sandbox, discardMemory, boots bool) error {
	status, err := c.node.Status(ctx, sandbox.ID)
	if err != nil {
		return err
	} else if status.State == node.Stopped || status.State == node.Suspended {
		started, err := c.takeRoom(ctx, sandbox, node.Origin{SandboxID: sandbox.ID, DiscardMemory: discardMemory})
		if err != nil {
			return err
		}
		defer started()
	}
	if boots = boots || status.State == node.Stopped; boots {
		c.withEntry(sandbox.ID, func(e *entry) { e.boots++ })
	}
	// One that was lost has now been given what it last saved, which may have its processes.
	if status.Ending != nil && !discardMemory {
		if status, err = c.node.Status(ctx, sandbox.ID); err != nil {
			return err
		}
		boots = status.State != node.Suspended
	}
	if err := c.node.Wake(ctx, sandbox.ID, specOf(sandbox), node.WakeOptions{DiscardMemory: discardMemory, Booting: boots}); err != nil {
		return err
	} else if err := c.renewLease(ctx, sandbox); err != nil || !boots {
		return err
	}
	return c.startTemplate(ctx, sandbox)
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
	case op.Action == store.Rollback:
		c.State = store.Restoring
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

func (c *Control) after(ctx context.Context, op store.Operation, before store.Condition, failure error) (store.Condition, error) {
	if op.Action == store.Delete || op.Action == store.Create && failure != nil {
		return store.Condition{State: store.Deleted}, nil //nolint:nilerr // the failure is the operation's, and is recorded with it
	}
	if op.Action == store.Rollback && failure == nil {
		before = store.Condition{State: store.Stopped}
	}
	state, rests := map[store.Action]store.State{
		store.Pause: store.Paused, store.Suspend: store.Suspended, store.Stop: store.Stopped, store.Kill: store.Stopped,
	}[op.Action]
	if !rests || failure != nil {
		return c.observed(ctx, op.SandboxID, before)
	}
	// What the application put to sleep, only the application wakes.
	if byApplication := asleep(store.Sandbox{Condition: before}) && before.Reason != causeIdle; op.Options.Cause == causeIdle && !byApplication {
		return store.Condition{State: state, Reason: causeIdle, Message: "it was idle"}, nil
	}
	return store.Condition{State: state}, nil
}

// observed waits for a node that is away.
func (c *Control) observed(ctx context.Context, id string, recorded store.Condition) (store.Condition, error) {
	status, err := c.node.Status(ctx, id)
	return observe(recorded, status), err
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
