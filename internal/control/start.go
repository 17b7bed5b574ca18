package control

import (
	"context"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// startTimeout is longer than an agent may stay silent.
const startTimeout = 2 * time.Minute

// starter is a request that starts a command, unless that has started.
type starter struct {
	withInput, follows bool
	// output is from the command's beginning, if the start has brought it along.
	output *guest.Output
}

func (s *starter) close() {
	if s.output != nil {
		s.output.Close()
	}
}

// startOnce records a start before it makes it, so that no crash or race runs a command twice.
func (c *Control) startOnce(ctx context.Context, id string, by *starter) (store.Command, error) {
	unlock, err := c.starting.Lock(ctx, id)
	if err != nil {
		return store.Command{}, err
	}
	defer unlock()
	command, err := c.store.Command(ctx, id)
	switch {
	case err != nil:
		return command, err
	case command.State == store.CommandFailed:
		return command, command.Progress.Failure
	case command.State == store.CommandRevoked:
		return command, errRevoked
	case command.State != store.CommandPending:
		return command, nil
	case command.Traits.Terminal && !by.withInput:
		return command, errs.Field("pty", "a terminal needs input, so it starts only over the WebSocket at attach.url")
	}
	opened, err := c.open(ctx, &command, by)
	if err != nil {
		return command, err
	} else if err := c.store.AdvanceCommand(ctx, id, store.CommandPending, store.CommandOpen, command.Progress); err != nil {
		return command, err
	}
	return command, c.launch(ctx, opened, by)
}

// opening is a command on its way from pending to started.
type opening struct {
	sandbox string
	launch  wire.Command
	hide    *mask.Mask
	pending store.Progress
}

// open waits for a pending command's sandbox, and makes the command's record an open one, for the caller to store.
func (c *Control) open(ctx context.Context, command *store.Command, by *starter) (*opening, error) {
	launch, hide, err := c.openLaunch(*command)
	if err != nil {
		return nil, err
	}
	launch.Stdin = launch.Stdin && by.withInput
	if _, err := c.reach(ctx, command.SandboxID, wakeForCommand); err != nil {
		return nil, err
	}
	opened := &opening{sandbox: command.SandboxID, launch: launch, hide: hide, pending: command.Progress}
	command.State, command.Progress.StartedAt, command.Progress.NoInput = store.CommandOpen, store.Now(), !by.withInput
	return opened, nil
}

// launch starts a command that is stored as open. It needs the command's lock in c.starting.
func (c *Control) launch(ctx context.Context, o *opening, by *starter) error {
	// A client that hangs up now must still find the command started when it comes back.
	starting, cancel := context.WithTimeoutCause(committed(ctx), startTimeout,
		errs.New(errs.Unavailable, "the sandbox was paused while the command was starting"))
	defer cancel()
	err := c.start(starting, o.sandbox, o.launch, o.hide, by)
	switch {
	case errors.Is(err, errs.Exhausted):
		err = errors.Join(err, c.store.AdvanceCommand(committed(ctx), o.launch.ID, store.CommandOpen, store.CommandPending, o.pending))
	case !mayHaveStarted(err):
		refusal := store.Progress{Failure: errs.From(err)}
		err = errors.Join(err, c.store.AdvanceCommand(committed(ctx), o.launch.ID, store.CommandOpen, store.CommandFailed, refusal))
	}
	return err
}

// start may tell one agent twice, which starts the command once. It never tells a second.
func (c *Control) start(ctx context.Context, sandbox string, launch wire.Command, hide *mask.Mask, by *starter) error {
	told := map[int]bool{}
	err := c.persist(ctx, sandbox, keepWaiting, func(agent *guest.Client) (err error) {
		if c.withEntry(sandbox, func(e *entry) { told[e.boots] = true }); len(told) > 1 {
			return errs.New(errs.Guest, "the sandbox was restarted while the command was starting")
		} else if !by.follows {
			return agent.Start(ctx, launch)
		}
		by.output, err = agent.StartAndAttach(ctx, launch)
		return err
	})
	if c.recordStart(ctx, sandbox, launch, hide, err); mayHaveStarted(err) {
		c.watchExit(&started{id: launch.ID, sandbox: sandbox, actor: authorOf(ctx).Actor, mask: hide})
	}
	return append(c.masksIn(sandbox), hide).failure(err)
}

func (c *Control) recordStart(ctx context.Context, sandbox string, launch wire.Command, hide *mask.Mask, failure error) {
	all := append(c.masksIn(sandbox), hide)
	facts := details{"session": launch.ID, "argv": inJSON(all.texts(launch.Argv)), "user": all.text(launch.User), "cwd": all.text(launch.Dir)}
	c.record(ctx, sandbox, "command.start", failure, facts)
}

func mayHaveStarted(err error) bool {
	return err == nil || errors.Is(err, errs.Unavailable) || errors.Is(err, errs.Guest)
}
