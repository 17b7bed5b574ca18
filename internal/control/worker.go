package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// retryPause comes between attempts at something that keeps failing, such as a write to a full disk.
const retryPause = 5 * time.Second

// kick has a sandbox's worker look at it.
func (c *Control) kick(id string) { c.withEntry(id, c.startWorker) }

// startWorker needs the lock.
func (c *Control) startWorker(e *entry) {
	if c.claimWork(e) {
		c.workers.Go(func() { c.work(e) })
	}
}

// claimWork reports whether the caller is to start the worker. It needs the lock.
func (c *Control) claimWork(e *entry) bool {
	starts := !e.busy && !c.closing
	e.again, e.unseen, e.busy = true, false, e.busy || starts
	return starts
}

func (c *Control) work(e *entry) {
	for c.takeTurn(e) {
		more, err := c.step(c.lifetime, e)
		if err != nil && c.lifetime.Err() == nil && !errors.Is(err, ErrClosing) {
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
	c.changes.note(e.project, e.id)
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
	op, pending, err := c.store.NextOperation(ctx, e.id)
	if err != nil {
		return false, err
	}
	// Only now: a backup that begins any later has the operation among its records.
	if c.backUpSandbox(ctx, sandbox); pending {
		return true, c.performNext(ctx, e, sandbox, op)
	}
	observed, err := c.observed(ctx, e.id, sandbox.Condition)
	if err != nil {
		return false, err
	}
	c.countAs(e.id, observed.State)
	if observed != sandbox.Condition {
		if err := c.store.SetCondition(ctx, e.id, observed, eventsOf(sandbox, store.Operation{}, observed)...); err != nil {
			return false, err
		}
		if sandbox.UpdatedAt = store.Now(); observed.State == store.Stopped || observed.State == store.Failed {
			c.options.Metrics.Ending(observed.Reason)
		}
		c.options.Audit.Add(c.compose(sandbox.ProjectID, e.id, store.Author{}, "sandbox.state", nil,
			details{"state": string(observed.State), "reason": observed.Reason}))
	}
	c.abandonCommands(ctx, e.id, observed.State)
	var action store.Action
	var cause string
	c.withEntry(e.id, func(e *entry) {
		e.state, e.changedAt, e.endedByItself = observed.State, sandbox.UpdatedAt, observed.Reason != "" && observed.Reason != causeIdle
		action, cause = e.due()
	})
	if action == "" && c.takeTurnToMove(sandbox, observed.State) {
		action, cause = store.Move, causeNode
	} else if action == "" {
		return false, nil
	}
	return true, c.store.AddOperation(ctx, newOperation(sandbox, action, store.OperationOptions{Cause: cause}), nil)
}

// performNext lets a deadline pass the operations that wait, however many there are.
func (c *Control) performNext(ctx context.Context, e *entry, sandbox store.Sandbox, op store.Operation) error {
	var cause string
	c.withEntry(e.id, func(e *entry) { _, cause = e.due() })
	if cause == causeDeadline && op.Action != store.Delete {
		op = newOperation(sandbox, store.Delete, store.OperationOptions{Cause: cause})
		if err := c.store.AddOperation(ctx, op, nil); err != nil {
			return err
		}
		c.backUpSandbox(ctx, sandbox)
	}
	return c.perform(ctx, sandbox, op)
}

// isInterruption tells a failure that is none of the operation's own.
func isInterruption(ctx context.Context, failure error) bool {
	return ctx.Err() != nil || errors.Is(failure, ErrClosing) || errors.Is(failure, store.ErrUnavailable)
}

// perform fails if the operation is to be tried again. The operation's own failure is recorded in it.
func (c *Control) perform(ctx context.Context, sandbox store.Sandbox, op store.Operation) error {
	if op.State == store.OperationQueued {
		op.State, op.StartedAt = store.OperationRunning, store.Now()
		meanwhile := during(op, sandbox.Condition)
		c.countAs(sandbox.ID, meanwhile.State)
		if err := c.store.Advance(ctx, op, meanwhile); err != nil {
			return err
		}
		c.changes.note(sandbox.ProjectID, sandbox.ID)
	}
	c.lookBefore(ctx, op)
	watch := timing.Start()
	c.withEntry(sandbox.ID, func(e *entry) { watch, e.watch = cmp.Or(e.watch, watch), nil })
	failure := c.act(timing.With(ctx, watch), sandbox, &op)
	c.confineInterpreter(ctx, sandbox, op.Action)
	op.Outcome.Stages = watch.Stages()
	// The application was promised that a deleted sandbox goes away, and it may not ask again.
	if failure != nil && (isInterruption(ctx, failure) || op.Action == store.Delete) {
		return failure
	}
	condition, err := c.after(ctx, op, sandbox.Condition, failure)
	if err != nil {
		return err
	}
	op.State, op.CompletedAt, op.Outcome.SandboxState = store.OperationSucceeded, store.Now(), condition.State
	if failure != nil {
		op.State, op.Outcome.Failure = store.OperationFailed, errs.From(failure)
	}
	// First, so that whoever sees that the operation has ended finds it in the audit record.
	c.abandonCommands(ctx, sandbox.ID, condition.State)
	c.recordOperation(sandbox, op, failure)
	c.observeOperation(sandbox, op, watch, failure)
	if err := c.store.Advance(ctx, op, condition, eventsOf(sandbox, op, condition)...); err != nil {
		return err
	}
	if op.SnapshotID != "" || condition.State == store.Deleted {
		c.collectSnapshotsSoon()
	}
	c.withEntry(sandbox.ID, func(e *entry) {
		// A failed idle action counts as use too, so that it is not repeated at once.
		if e.state = condition.State; op.Action != store.Move && (op.Options.Cause != causeIdle || failure != nil) {
			e.touch()
		}
		if e.changedAt = op.CompletedAt; op.Options.Cause == causeLease && failure != nil {
			e.leaseRetryAt = op.CompletedAt.Add(leaseRetry)
		}
	})
	return nil
}
