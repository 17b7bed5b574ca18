package control

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/store"
)

func newOperation(sandboxID string, action store.Action, options store.OperationOptions) store.Operation {
	return store.Operation{
		ID: operationID.new(), SandboxID: sandboxID, Action: action, Options: options,
		State: store.OperationQueued, CreatedAt: store.Now(),
	}
}

// Change queues an action behind a sandbox's other operations. key is as for Create.
func (c *Control) Change(
	ctx context.Context, key, id string, action store.Action, options store.OperationOptions,
) (store.Operation, error) {
	return c.enqueue(ctx, key, id, options, action, options)
}

// enqueue knows a repeat by its request, from which the options may follow differently each time.
func (c *Control) enqueue(
	ctx context.Context, key, id string, request any, action store.Action, options store.OperationOptions,
) (store.Operation, error) {
	if err := sandboxID.check("sandbox_id", id); err != nil {
		return store.Operation{}, err
	}
	opID, _, err := c.once(ctx, string(action), key, []any{id, request}, func(claim *store.Key) (string, error) {
		op := newOperation(id, action, options)
		if err := c.store.AddOperation(ctx, op, claim); err != nil {
			return "", err
		}
		c.kick(id)
		return op.ID, nil
	})
	if err != nil {
		return store.Operation{}, err
	}
	return c.store.Operation(context.WithoutCancel(ctx), opID)
}

// Operation describes one.
func (c *Control) Operation(ctx context.Context, id string) (store.Operation, error) {
	if err := operationID.check("operation_id", id); err != nil {
		return store.Operation{}, err
	}
	return c.store.Operation(ctx, id)
}

// Await returns an operation once it has ended. If ctx ends first, it returns the latest that it saw, with an error.
func (c *Control) Await(ctx context.Context, op store.Operation) (store.Operation, error) {
	for !op.Done() {
		changed, _, closing := c.watch(op.SandboxID)
		latest, err := c.store.Operation(context.WithoutCancel(ctx), op.ID)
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
