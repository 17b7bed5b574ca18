package control

import (
	"context"
	"errors"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// ErrClosing ends whatever waits when the server stops.
var ErrClosing = errs.New(errs.Unavailable, "the server is stopping; sandboxes and their commands run on")

const maxDisconnects = 10

// ifAsleep is what reach does about a sandbox that is paused or suspended.
type ifAsleep int

const (
	wakeOrRefuse ifAsleep = iota
	wakeForCommand
	// keepWaiting is for work under way, which a repeated request could not take up. It also waits for a node that is away.
	keepWaiting
	refuse
)

// reach returns a sandbox's agent, once the operations that are ahead have ended. The caller is using the sandbox.
func (c *Control) reach(ctx context.Context, id string, policy ifAsleep) (*guest.Client, error) {
	for {
		changed, busy, err := c.watch(id)
		if err != nil {
			return nil, err
		}
		sandbox, err := c.store.Sandbox(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case sandbox.State == store.Deleting:
			return nil, notRunning(id, sandbox.Condition)
		case busy, asleep(sandbox) && policy == keepWaiting:
		case sandbox.State == store.Running:
			agent, err := c.node.Guest(ctx, id)
			if err != nil && policy == keepWaiting && errs.From(err).Detail("reason") == apiv1.ReasonNodeUnreachable && ctx.Err() == nil {
				continue // each try waits a while, and the node is soon back or lost
			} else if !errors.Is(err, guest.ErrDisconnected) { // whatever disconnected it also changes its state
				return agent, err
			}
		case policy != refuse && policy != keepWaiting && wakesFor(sandbox, policy == wakeForCommand):
			if err := c.wakeForUse(ctx, sandbox); err != nil {
				return nil, err
			}
			continue
		case atRest(sandbox):
			return nil, notRunning(id, sandbox.Condition)
		}
		if err := await(ctx, changed); err != nil {
			return nil, err
		}
	}
}

func (c *Control) wakeForUse(ctx context.Context, sandbox store.Sandbox) error {
	op := newOperation(sandbox, store.Wake, store.OperationOptions{Cause: causeUse, By: authorOf(ctx)})
	if err := c.queue(ctx, op, nil); err != nil {
		return err
	}
	return c.complete(ctx, op)
}

func asleep(s store.Sandbox) bool { return s.State == store.Paused || s.State == store.Suspended }

// atRest reports whether a sandbox will not run until it is woken.
func atRest(s store.Sandbox) bool {
	return asleep(s) || s.State == store.Stopped || s.State == store.Failed
}

func notRunning(id string, c store.Condition) error {
	if c.State == store.Deleting {
		return errs.New(errs.NotFound, "the sandbox %s was deleted", id).With("resource", "sandbox")
	}
	state, remedy, route := "is "+string(c.State), "wake it first", ":wake"
	if c.State == store.Failed {
		state = "has failed"
	}
	if c.Message != "" {
		state += " (" + c.Message + ")"
	}
	if c.State == store.Failed && c.Reason == apiv1.ReasonNodeLost {
		remedy = "wait for the node, wake it from its last suspension or snapshot, or delete it"
	} else if c.State == store.Stopped || c.State == store.Failed {
		remedy, route = "start it from its disk, or delete it", ":start"
	}
	return errs.New(errs.Conflict, "the sandbox %s %s: %s", id, state, remedy).
		With("reason", "sandbox_not_running").With("state", string(c.State)).With("wake", "POST /v1/sandboxes/"+id+route)
}

// persist repeats a call whose session ended, as it does at a pause. An agent that keeps hanging up is given up on.
func (c *Control) persist(ctx context.Context, id string, policy ifAsleep, call func(*guest.Client) error) error {
	for range maxDisconnects {
		agent, err := c.reach(ctx, id, policy)
		if err != nil {
			return err
		}
		if err := call(agent); !errors.Is(err, guest.ErrDisconnected) {
			return err
		}
	}
	return errs.New(errs.Guest, "the sandbox's agent keeps hanging up")
}
