package control

import (
	"context"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// maxStartAge is well below the time for which an agent remembers a command that has ended.
const maxStartAge = 10 * time.Minute

// finishStart is for a command that a server may have died in starting. It holds back the command's streams meanwhile.
func (c *Control) finishStart(command store.Command) {
	if !command.Progress.HasLaunch() || time.Since(command.Progress.StartedAt) > maxStartAge {
		return
	}
	unlock, err := c.starting.Lock(c.lifetime, command.ID)
	if err != nil {
		return
	}
	c.chores.Go(func() {
		defer unlock()
		ctx, cancel := context.WithTimeout(c.lifetime, startTimeout)
		defer cancel()
		if err := c.startIfUnknown(ctx, command); err != nil && c.lifetime.Err() == nil {
			c.log.Warn("cannot finish a command's start", "command", command.ID, "error", errs.From(err).Class)
		}
	})
}

// startIfUnknown would rather lose a command than run it twice, which only an agent that may have been told of it can rule out.
func (c *Control) startIfUnknown(ctx context.Context, command store.Command) error {
	// The agent first: if the sandbox boots after its record has been read, this session is gone.
	agent, err := c.node.Guest(ctx, command.SandboxID)
	if err != nil {
		return err
	}
	sandbox, err := c.store.Sandbox(ctx, command.SandboxID)
	if err != nil || sandbox.UpdatedAt.After(command.Progress.StartedAt) {
		return err
	} else if _, err := agent.Process(ctx, command.ID); !errors.Is(err, errs.NotFound) {
		return err
	}
	launch, hide, err := c.openLaunch(command)
	if err != nil {
		return err
	}
	launch.Stdin = launch.Stdin && !command.Progress.NoInput
	err = agent.Start(ctx, launch)
	c.recordStart(context.WithValue(ctx, visitKey{}, sessionVisit(command)), command.SandboxID, launch, hide, err)
	return err
}

// dropLaunch keeps a command's environment in the database for no longer than finishStart may need it.
func (c *Control) dropLaunch(ctx context.Context, id string) {
	unlock, err := c.starting.Lock(ctx, id)
	if err != nil {
		return
	}
	defer unlock()
	command, err := c.store.Command(ctx, id)
	if err == nil && command.Progress.HasLaunch() {
		err = c.store.AdvanceCommand(ctx, id, store.CommandOpen, store.CommandOpen, store.Progress{StartedAt: command.Progress.StartedAt})
	}
	if err != nil && !errors.Is(err, errs.NotFound) && ctx.Err() == nil { // a run's command has no record
		c.log.Warn("cannot tidy a command's record", "command", id, "error", err)
	}
}
