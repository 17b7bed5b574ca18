package control

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// The agent is asked about a command, and not attached to it: a reader would let output be dropped that a stream is yet to get.
const (
	firstLookDelay = time.Second
	// maxLookDelay is far below the time for which an agent remembers an exit.
	maxLookDelay = 15 * time.Second
	lookTimeout  = 10 * time.Second
	// lastLookTimeout is all that a guest can delay its own pause or end by.
	lastLookTimeout = time.Second
)

// started is a command whose exit is yet to be recorded.
type started struct {
	id, sandbox, project, actor string
	mask                        *mask.Mask
	recorded                    chan struct{}
}

// resumeWatching takes over the commands of an earlier server.
func (c *Control) resumeWatching(ctx context.Context, project string) error {
	return c.store.EachOpenCommand(ctx, project, func(command store.Command) error {
		c.finishStart(command)
		c.watchExit(&started{
			id: command.ID, sandbox: command.SandboxID, actor: cmp.Or(command.IssuerID, audit.Admin),
			mask: c.recoverMask(command.ProjectID, command.ID, command.Marked),
		})
		return nil
	})
}

// watchExit sees to it that a command's exit is recorded, even if no stream follows it.
func (c *Control) watchExit(s *started) {
	c.withEntry(s.sandbox, func(e *entry) {
		s.project, s.recorded = e.project, make(chan struct{})
		if e.commands[s.id] = s; !c.closing {
			c.chores.Go(func() { c.lookUntilExit(s) })
		}
	})
}

func (c *Control) lookUntilExit(s *started) {
	for delay := firstLookDelay; ; delay = min(2*delay, maxLookDelay) {
		select {
		case <-s.recorded:
			return
		case <-c.lifetime.Done():
			return
		case <-time.After(delay):
		}
		if delay == firstLookDelay {
			c.dropLaunch(c.lifetime, s.id)
		}
		// If the sandbox has ended, its worker sees to the record.
		if agent, err := c.reach(c.lifetime, s.sandbox, keepWaiting); err == nil {
			ctx, cancel := context.WithTimeout(c.lifetime, lookTimeout)
			c.look(ctx, agent, s)
			cancel()
		}
	}
}

func (c *Control) look(ctx context.Context, agent *guest.Client, s *started) {
	if process, err := agent.Process(ctx, s.id); errors.Is(err, errs.NotFound) || err == nil && process.Exit != nil {
		c.closeCommand(ctx, s, process.Exit)
	}
}

func (c *Control) startedIn(sandbox string) (commands []*started) {
	c.withEntry(sandbox, func(e *entry) { commands = slices.Collect(maps.Values(e.commands)) })
	return commands
}

// lookBefore catches the exits that an action would hide.
func (c *Control) lookBefore(ctx context.Context, op store.Operation) {
	commands := c.startedIn(op.SandboxID)
	hides := slices.Contains([]store.Action{store.Pause, store.Suspend, store.Stop, store.Kill, store.Rollback, store.Delete}, op.Action)
	if len(commands) == 0 || !hides {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lastLookTimeout)
	defer cancel()
	if agent, err := c.node.Guest(ctx, op.SandboxID); err == nil {
		for _, s := range commands {
			c.look(ctx, agent, s)
		}
	}
}

// abandonCommands records the end of a sandbox's, if it has lost its processes in that state.
func (c *Control) abandonCommands(ctx context.Context, sandbox string, state store.State) {
	if state == store.Stopped || state == store.Failed || state == store.Deleted {
		for _, s := range c.startedIn(sandbox) {
			c.closeCommand(ctx, s, nil)
		}
	}
}

// closeCommand is for an end that no stream has seen. It keeps the next server from recording that again.
func (c *Control) closeCommand(ctx context.Context, s *started, exit *wire.Exit) {
	if !c.recordExit(s.sandbox, s.id, exit) {
		return
	}
	ctx = committed(ctx)
	command, err := c.store.Command(ctx, s.id)
	if err == nil {
		err = c.store.AdvanceCommand(ctx, s.id, store.CommandOpen, store.CommandClosed, store.Progress{StartedAt: command.Progress.StartedAt, Exit: exit})
	}
	if err != nil && !errors.Is(err, errs.NotFound) { // a run's command has no record
		c.log.Warn("cannot record a command's exit", "command", s.id, "error", err)
	}
}

// recordExit reports whether it was the first to. A nil exit is one that will never be known.
func (c *Control) recordExit(sandbox, id string, exit *wire.Exit) (first bool) {
	var s *started
	c.withEntry(sandbox, func(e *entry) {
		s = e.commands[id]
		delete(e.commands, id)
	})
	if s == nil {
		return false
	}
	close(s.recorded)
	facts := details{"session": id, "status": string(apiv1.ExitUnknown)}
	if exit != nil {
		code, status := ExitStatus(*exit)
		facts["status"], facts["exit_code"], facts["wall_time_ms"] = string(status), strconv.Itoa(code), decimal(exit.WallTime.Milliseconds())
		facts["reason"] = string(ExitReason(*exit))
	}
	c.options.Metrics.Exit(apiv1.ExitStatus(facts["status"]), apiv1.ExitReason(facts["reason"]))
	c.options.Audit.Add(c.compose(s.project, sandbox, store.Author{Actor: s.actor}, "command.exit", nil, facts))
	return true
}

const (
	exitCodeTimedOut = 124
	exitCodeSignaled = 128
)

// ExitStatus says what ended a command, and gives the code that a shell would.
func ExitStatus(exit wire.Exit) (code int, status apiv1.ExitStatus) {
	switch {
	case exit.TimedOut:
		return exitCodeTimedOut, apiv1.ExitTimedOut
	case exit.Signal != 0:
		return exitCodeSignaled + exit.Signal, apiv1.ExitSignaled
	default:
		return exit.Code, apiv1.ExitExited
	}
}
