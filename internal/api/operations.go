package api

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

func getOperation(c *call, _ none) (apiv1.Operation, error) {
	op, err := c.waitFor(0, func() (store.Operation, error) { return c.Control.Operation(c.ctx, c.parameters["operation_id"]) })
	return presentOperation(op), err
}

func (c *call) accept(begin func() (store.Operation, error)) (apiv1.Accepted, error) {
	op, err := c.waitFor(courtesyWait, begin)
	accepted := apiv1.Accepted{OperationID: op.ID, SandboxID: op.SandboxID}
	if op.Action == store.Checkpoint {
		accepted.SnapshotID = op.SnapshotID
	}
	for _, part := range op.Parts {
		accepted.CopyIDs = append(accepted.CopyIDs, part.SandboxID)
	}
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
	began := time.Now()
	op, err := find()
	if err == nil && wait > 0 {
		ctx, cancel := context.WithTimeout(c.ctx, wait)
		defer cancel()
		op, _ = c.Control.Await(ctx, op) // it is recorded, so the caller must learn of it whatever ends the wait
	}
	if err == nil && op.Done() {
		c.reportStages(op, began)
	}
	return op, err
}

// reportStages adds the total only for an operation that the request itself made, and waited for.
func (c *call) reportStages(op store.Operation, began time.Time) {
	stages := op.Outcome.Stages
	if !op.CreatedAt.Before(began.Truncate(time.Microsecond)) {
		stages = append(stages, timing.Stage{Name: "total", Took: time.Since(began)})
	}
	var metrics []string
	for _, stage := range stages {
		metrics = append(metrics, fmt.Sprintf("%s;dur=%.2f", stage.Name, stage.Took.Seconds()*1000))
	}
	if len(metrics) > 0 {
		c.w.Header().Set("Server-Timing", strings.Join(metrics, ", "))
	}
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
	}
	// A fork that failed may yet have made some copies.
	if op.Done() && (op.Outcome.Failure == nil || op.Action == store.Fork) {
		shown.Result = presentResult(op)
	}
	return shown
}

func presentResult(op store.Operation) *apiv1.OperationResult {
	result := &apiv1.OperationResult{
		Type: "sandbox", SandboxID: op.SandboxID, State: apiv1.SandboxState(op.Outcome.SandboxState), FromPool: op.Outcome.FromPool,
	}
	if op.Action != store.Create {
		result.Action = new(string(op.Action))
	}
	for _, part := range op.Parts {
		shown := presentOperation(part)
		result.Type = "fork"
		result.Results = append(result.Results,
			apiv1.ForkResult{SandboxID: part.SandboxID, OperationID: part.ID, State: shown.State, Error: shown.TerminalError})
	}
	return result
}
