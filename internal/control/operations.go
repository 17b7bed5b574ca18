package control

import (
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func newOperation(sandbox store.Sandbox, action store.Action, options store.OperationOptions) store.Operation {
	return store.Operation{
		ID: operationID.new(), ProjectID: sandbox.ProjectID, SandboxID: sandbox.ID, Action: action, Options: options,
		State: store.OperationQueued, CreatedAt: store.Now(),
	}
}

// Change queues an action behind a sandbox's other operations. key is as for Create.
func (c *Control) Change(
	ctx context.Context, key, id string, action store.Action, options store.OperationOptions,
) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeManage)
	if err != nil {
		return store.Operation{}, err
	} else if slices.Contains([]store.Action{store.Create, store.Update, store.Checkpoint, store.Fork, store.Rollback, store.Move}, action) {
		return store.Operation{}, errs.Field("action", "%s has a call of its own, which checks its settings", action)
	}
	return c.enqueue(ctx, who, key, id, options, action, options)
}

// enqueue knows a repeat by its request, from which the options may follow differently each time.
func (c *Control) enqueue(
	ctx context.Context, who *caller, key, id string, request any, action store.Action, options store.OperationOptions,
) (store.Operation, error) {
	return c.operateOn(ctx, who, key, id, action, request, func(sandbox store.Sandbox, claim *store.Key) (string, error) {
		options.By, options.AfterFailure = authorOf(ctx), sandbox.State == store.Failed
		op := newOperation(sandbox, action, options)
		return op.ID, c.queue(ctx, op, claim)
	})
}

// operateOn returns the operation that record adds to a sandbox, or that it added when the same request came before.
func (c *Control) operateOn(
	ctx context.Context, who *caller, key, id string, action store.Action, request any, record func(store.Sandbox, *store.Key) (string, error),
) (store.Operation, error) {
	if err := who.mayName(id); err != nil {
		return store.Operation{}, err
	}
	opID, _, err := c.once(ctx, who.keyScope(string(action)), key, []any{id, request}, func(claim *store.Key) (string, error) {
		// Only here, since the repeat of a delete is answered once the sandbox is gone.
		sandbox, err := c.usable(ctx, who, id)
		if err = firstError(err, refuseWithVolumes(sandbox, action)); err != nil {
			return "", err
		}
		return record(sandbox, claim)
	})
	if err != nil {
		return store.Operation{}, err
	}
	return c.operation(accepted(ctx), opID)
}

func (c *Control) operation(ctx context.Context, id string) (store.Operation, error) {
	op, err := c.store.Operation(ctx, id)
	if err != nil {
		return op, err
	}
	return c.withParts(ctx, op)
}

func (c *Control) queue(ctx context.Context, op store.Operation, claim *store.Key) error {
	err := c.store.AddOperation(ctx, op, claim)
	if err != nil {
		return err
	} else if op.Action == store.Delete {
		c.withEntry(op.SandboxID, func(e *entry) { e.unwant(errDeletedInQueue) })
	}
	c.kick(op.SandboxID)
	return nil
}

// Operation describes one.
func (c *Control) Operation(ctx context.Context, id string) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeRead)
	if err := firstError(err, operationID.check("operation_id", id)); err != nil {
		return store.Operation{}, err
	}
	op, err := c.operation(ctx, id)
	if err == nil && !who.sees(op.ProjectID, op.SandboxID) {
		return store.Operation{}, hidden("operation", id)
	}
	return op, err
}

// Await returns an operation, which another call has given, once it has ended. If ctx ends first, it returns the latest that it saw, with an error.
func (c *Control) Await(ctx context.Context, op store.Operation) (store.Operation, error) {
	if op.Done() || len(op.Parts) == 0 {
		return c.awaitOwnEnd(ctx, op)
	}
	var err error
	for _, part := range append(slices.Clone(op.Parts), op) {
		if _, err = c.awaitOwnEnd(ctx, part); err != nil {
			break
		}
	}
	latest, readErr := c.operation(accepted(ctx), op.ID)
	if readErr != nil {
		return op, readErr
	}
	return latest, err
}

func (c *Control) awaitOwnEnd(ctx context.Context, op store.Operation) (store.Operation, error) {
	for !op.Done() {
		changed, _, closing := c.watch(op.SandboxID)
		latest, err := c.store.Operation(accepted(ctx), op.ID)
		if err != nil {
			return op, err
		} else if op = latest; op.Done() {
			break
		} else if closing != nil {
			return op, closing
		}
		if err := await(ctx, changed); err != nil {
			return op, err
		}
	}
	return op, nil
}

// complete is Await, with the operation's failure as an error.
func (c *Control) complete(ctx context.Context, op store.Operation) error {
	op, err := c.Await(ctx, op)
	if failure := op.Outcome.Failure; failure != nil {
		return failure
	}
	return err
}

func await(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
