package api

import (
	"cmp"
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func getOperation(c *call, _ none) (apiv1.Operation, error) {
	op, err := c.waitFor(0, func() (store.Operation, error) { return c.Control.Operation(c.ctx, c.parameters["operation_id"]) })
	return presentOperation(op), err
}

func (c *call) accept(begin func() (store.Operation, error)) (apiv1.Accepted, error) {
	op, err := c.waitFor(courtesyWait, begin)
	accepted := apiv1.Accepted{OperationID: op.ID, SandboxID: op.SandboxID}
	if op.Done() {
		accepted.Operation = new(presentOperation(op))
	}
	return accepted, err
}

// waitFor returns an operation once it has ended, or the caller's patience has.
func (c *call) waitFor(usualWait time.Duration, find func() (store.Operation, error)) (store.Operation, error) {
	wait, err := c.preferredWait(usualWait)
	if err != nil {
		return store.Operation{}, err
	}
	op, err := find()
	if err == nil && wait > 0 {
		ctx, cancel := context.WithTimeout(c.ctx, wait)
		defer cancel()
		op, _ = c.Control.Await(ctx, op) // it is recorded, so the caller must learn of it whatever ends the wait
	}
	return op, err
}

func presentOperation(op store.Operation) apiv1.Operation {
	shown := apiv1.Operation{
		ID: op.ID, Kind: string(op.Action) + "_sandbox", State: apiv1.OperationState(op.State),
		TargetType: "sandbox", TargetID: op.SandboxID, ProgressMessage: string(op.State),
		CreatedAt: op.CreatedAt, StartedAt: orNull(op.StartedAt), CompletedAt: orNull(op.CompletedAt),
		UpdatedAt: cmp.Or(op.CompletedAt, op.StartedAt, op.CreatedAt),
	}
	if failure := op.Outcome.Failure; failure != nil {
		shown.TerminalError, _ = present(failure)
		shown.TerminalErrorCode, shown.ProgressMessage = new(string(shown.TerminalError.Code)), shown.TerminalError.Message
	} else if op.Done() {
		shown.Result = &apiv1.OperationResult{Type: "sandbox", SandboxID: op.SandboxID, State: apiv1.SandboxState(op.Outcome.SandboxState)}
		if op.Action != store.Create {
			shown.Result.Action = new(string(op.Action))
		}
	}
	return shown
}
