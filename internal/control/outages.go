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
	if err := record(ctx); !errors.Is(err, store.ErrUnavailable) || !c.startChore(func() { report(record(c.lifetime)) }) {
		report(err)
	}
}

// startChore is false once the server is stopping.
func (c *Control) startChore(chore func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closing {
		c.chores.Go(chore)
	}
	return !c.closing
}
