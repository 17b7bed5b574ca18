package control

import (
	"context"
	"errors"

	"github.com/hutch-sandbox/hutch/internal/store"
)

// Ready fails while no call could be served.
func (c *Control) Ready(ctx context.Context) error { return c.store.Ready(ctx) }

// accepted is for the reads that answer a call whose change has been recorded. To fail would invite a repeat of it, so they wait for
// the database as long as the caller does.
func accepted(ctx context.Context) context.Context { return context.WithoutCancel(store.Patient(ctx)) }

// committed is for steps that must follow those before, whatever becomes of the caller or the database.
func committed(ctx context.Context) context.Context { return store.Patient(context.WithoutCancel(ctx)) }

// recordClosed keeps no stream waiting for the database.
func (c *Control) recordClosed(ctx context.Context, id string, closed store.Progress) {
	record := func(ctx context.Context) error {
		return c.store.AdvanceCommand(ctx, id, store.CommandOpen, store.CommandClosed, closed)
	}
	report := func(err error) {
		if err != nil {
			c.log.Warn("cannot record a command's exit", "command", id, "error", err)
		}
	}
	err := record(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(err, store.ErrUnavailable) && !c.closing {
		c.chores.Go(func() { report(record(c.lifetime)) })
	} else {
		report(err)
	}
}
