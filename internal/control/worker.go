package control

import (
	"context"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// retryPause comes between attempts at something that keeps failing, such as a write to a full disk.
const retryPause = 5 * time.Second

// reasonLost is for a machine that ended unseen.
const reasonLost = "machine_lost"

// kick has a sandbox's worker look at it.
func (c *Control) kick(id string) { c.withEntry(id, c.startWorker) }

// startWorker needs the lock.
func (c *Control) startWorker(e *entry) {
	e.again = true
	if !e.busy && !c.closing {
		e.busy = true
		c.workers.Go(func() { c.work(e) })
	}
}

func (c *Control) work(e *entry) {
	for c.takeTurn(e) {
		more, err := c.step(c.lifetime, e)
		if err != nil && c.lifetime.Err() == nil {
			c.log.Error("cannot work on a sandbox, and will try again", "sandbox", e.id, "error", err)
			c.pause(e.id)
		}
		c.withEntry(e.id, func(e *entry) { e.again = e.again || more || err != nil })
	}
}

// takeTurn tells the waiters of the last step, and ends the worker if there is no next one.
func (c *Control) takeTurn(e *entry) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.busy, e.again = e.again && !c.closing && e.state != store.Deleted, false
	if e.state == store.Deleted {
		c.forget(e)
	} else if e.notify(); !e.busy {
		c.arm(e)
	}
	return e.busy
}

func (c *Control) pause(id string) {
	if changed, _, err := c.watch(id); err == nil {
		select {
		case <-changed:
		case <-time.After(retryPause):
		}
	}
}

// step does the most urgent one of: the next operation, recording the machine's state, and what the lifetime asks.
func (c *Control) step(ctx context.Context, e *entry) (more bool, err error) {
	sandbox, err := c.store.Sandbox(ctx, e.id)
	if err != nil {
		return false, err
	}
	if op, pending, err := c.store.NextOperation(ctx, e.id); err != nil {
		return false, err
	} else if pending {
		return true, c.perform(ctx, sandbox, op)
	}
	observed := observe(sandbox.Condition, c.node.Status(e.id))
	if observed != sandbox.Condition {
		if err := c.store.SetCondition(ctx, e.id, observed); err != nil {
			return false, err
		}
	}
	var action store.Action
	var cause string
	c.withEntry(e.id, func(e *entry) {
		e.state = observed.State
		action, cause = e.due()
	})
	if action == "" {
		return false, nil
	}
	return true, c.store.AddOperation(ctx, newOperation(e.id, action, store.OperationOptions{Cause: cause}), nil)
}

// perform fails if the operation is to be tried again. The operation's own failure is recorded in it.
func (c *Control) perform(ctx context.Context, sandbox store.Sandbox, op store.Operation) error {
	if op.State == store.OperationQueued {
		op.State, op.StartedAt = store.OperationRunning, store.Now()
		if err := c.store.Advance(ctx, op, during(op, sandbox.Condition)); err != nil {
			return err
		}
	}
	failure := c.act(ctx, sandbox, op)
	// The application was promised that a deleted sandbox goes away, and it may not ask again.
	if failure != nil && (ctx.Err() != nil || op.Action == store.Delete) {
		return failure
	}
	condition := c.after(op, sandbox.Condition, failure)
	op.State, op.CompletedAt, op.Outcome.SandboxState = store.OperationSucceeded, store.Now(), condition.State
	log := c.log.With("sandbox", sandbox.ID, "action", op.Action, "took", op.CompletedAt.Sub(op.StartedAt))
	if op.Options.Cause != "" {
		log = log.With("cause", op.Options.Cause)
	}
	if failure != nil {
		op.State, op.Outcome.Failure = store.OperationFailed, errs.From(failure)
		log.Warn("an operation failed", "error", failure)
	} else {
		log.Info("an operation succeeded")
	}
	if err := c.store.Advance(ctx, op, condition); err != nil {
		return err
	}
	// A failed idle action counts as use too, so that it is not repeated at once.
	c.withEntry(sandbox.ID, func(e *entry) { e.state, e.lastUse = condition.State, time.Now() })
	return nil
}

func (c *Control) act(ctx context.Context, sandbox store.Sandbox, op store.Operation) (err error) {
	switch op.Action {
	case store.Create:
		return c.node.Create(ctx, sandbox.ID,
			node.Spec{TemplateDigest: sandbox.TemplateDigest, Runtime: sandbox.Runtime, Size: sandbox.Size})
	case store.Pause:
		err = c.node.Pause(ctx, sandbox.ID)
	case store.Suspend:
		err = c.node.Suspend(ctx, sandbox.ID)
	case store.Wake:
		return c.node.Wake(ctx, sandbox.ID, sandbox.Runtime, op.Options.DiscardMemory)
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
	case op.Action != store.Wake, c.State == store.Running:
	case c.State == store.Paused:
		c.State = store.Resuming
	case c.State == store.Suspended && !op.Options.DiscardMemory:
		c.State = store.Restoring
	default:
		c.State = store.Starting
	}
	return c
}

func (c *Control) after(op store.Operation, before store.Condition, failure error) store.Condition {
	if op.Action == store.Delete || op.Action == store.Create && failure != nil {
		return store.Condition{State: store.Deleted}
	}
	if op.Action != store.Suspend || failure != nil {
		return observe(before, c.node.Status(op.SandboxID))
	}
	// What the application paused, only the application wakes.
	if op.Options.Cause == causeIdle && before.State != store.Paused {
		return store.Condition{State: store.Suspended, Reason: causeIdle, Message: "it was idle, and wakes when next used"}
	}
	return store.Condition{State: store.Suspended}
}

// observe is the condition of a sandbox whose machine has that status.
func observe(recorded store.Condition, status node.Status) store.Condition {
	switch {
	case status.State == node.Running:
		return store.Condition{State: store.Running}
	case status.State == node.Paused:
		return store.Condition{State: store.Paused}
	case status.State == node.Suspended:
		recorded.State = store.Suspended
		return recorded
	case status.Ending != nil && status.Ending.Cause == runtime.CausePowerOff:
		return store.Condition{State: store.Stopped, Reason: string(status.Ending.Cause), Message: status.Ending.Error()}
	case status.Ending != nil:
		return store.Condition{State: store.Failed, Reason: string(status.Ending.Cause), Message: status.Ending.Error()}
	case recorded.State == store.Stopped || recorded.State == store.Failed:
		return recorded
	default:
		return store.Condition{State: store.Stopped, Reason: reasonLost, Message: "its machine ended, as it does when the host restarts"}
	}
}
