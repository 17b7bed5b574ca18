package control

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// startTimeout is longer than an agent may stay silent.
const startTimeout = 2 * time.Minute

// CommandRequest asks for a command. Only Argv is required.
type CommandRequest struct {
	Argv            []string
	Dir             string
	Env             map[string]string
	User            string
	Timeout         time.Duration
	NoNewPrivileges bool
	Limits          CommandLimits `json:",omitzero"`
	// Redact has values to mask, besides the sandbox's.
	Redact []string `json:",omitempty"`

	// Stdin and Terminal need a stream that can carry input.
	Stdin    bool
	Terminal *TerminalSize
	// Detach starts the command at once.
	Detach bool
}

// TerminalSize is in characters.
type TerminalSize struct{ Cols, Rows int }

func (s *TerminalSize) check(field string) error {
	if s == nil {
		return nil
	}
	return firstError(checkRange(field+".cols", &s.Cols, 1, math.MaxUint16), checkRange(field+".rows", &s.Rows, 1, math.MaxUint16))
}

func (s TerminalSize) onWire() wire.TerminalSize {
	return wire.TerminalSize{Cols: uint16(s.Cols), Rows: uint16(s.Rows)}
}

func (r CommandRequest) check() error {
	return firstError(
		checkArgv(r.Argv),
		checkText("cwd", r.Dir, maxPathBytes),
		checkText("user", r.User, maxUserBytes),
		checkEnv(r.Env),
		checkMarked(r.Redact),
		checkDuration("timeout", r.Timeout),
		r.Limits.check(),
		r.Terminal.check("pty"),
	)
}

func (r CommandRequest) launchIn(sandbox store.Sandbox) wire.Command {
	launch := wire.Command{
		ID: processID.new(), Argv: r.Argv, Timeout: r.Timeout, Limits: r.Limits.onWire(),
		Dir: cmp.Or(r.Dir, sandbox.WorkDir), User: cmp.Or(r.User, sandbox.User),
		Env:             overlay(overlay(sandbox.Env, sandbox.Policy().Env()), r.Env),
		NoNewPrivileges: r.NoNewPrivileges || sandbox.NoNewPrivileges, Stdin: r.Stdin,
	}
	if r.Terminal != nil {
		launch.ID, launch.Terminal = terminalID.new(), new(r.Terminal.onWire())
		launch.Env = overlay(map[string]string{"TERM": "xterm-256color"}, launch.Env)
	}
	return launch
}

// CreateCommand records a command, which starts when its stream is first opened, and returns the stream's token. A repeat
// of the request with the same key gets a new token in place of the old.
func (c *Control) CreateCommand(
	ctx context.Context, key, sandbox string, request CommandRequest,
) (command store.Command, token string, err error) {
	who, err := permit(ctx, apiv1.ScopeExec)
	if err := firstError(err, request.check()); err != nil {
		return command, "", err
	}
	// A sandbox that is gone may yet have a repeat to answer. One that is not the caller's must not count as used.
	if _, err := c.usable(ctx, who, sandbox); err == nil {
		defer c.useForCommand(sandbox)()
	}
	command, token, err = c.createSession(ctx, who, "command", key, sandbox, request, streamTokenLifetime,
		func(s store.Sandbox) (store.Command, error) { return c.pendingCommand(s, request) })
	if err == nil && request.Detach {
		command, err = c.startOnce(ctx, command.ID, true)
	}
	return command, token, err
}

// startOnce records a start before it makes it, so that no crash or race runs a command twice.
func (c *Control) startOnce(ctx context.Context, id string, withInput bool) (store.Command, error) {
	unlock, err := c.starting.lock(ctx, id)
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
	case command.Traits.Terminal && !withInput:
		return command, errs.Field("pty", "a terminal needs input, so it starts only over the WebSocket at attach.url")
	}
	launch, hide, err := c.openLaunch(command)
	if err != nil {
		return command, err
	}
	launch.Stdin = launch.Stdin && withInput
	if _, err := c.reach(ctx, command.SandboxID, wakeForCommand); err != nil {
		return command, err
	}
	opened := command.Progress
	opened.StartedAt, opened.NoInput = store.Now(), !withInput
	if err := c.store.AdvanceCommand(ctx, id, store.CommandPending, store.CommandOpen, opened); err != nil {
		return command, err
	}
	// A client that hangs up now must still find the command started when it comes back.
	starting, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), startTimeout,
		errs.New(errs.Unavailable, "the sandbox was paused while the command was starting"))
	defer cancel()
	err = c.start(starting, command.SandboxID, launch, hide)
	switch {
	case err == nil:
		command.State, command.Progress = store.CommandOpen, opened
	case errors.Is(err, errs.Exhausted):
		err = errors.Join(err, c.store.AdvanceCommand(ctx, id, store.CommandOpen, store.CommandPending, command.Progress))
	case !mayHaveStarted(err):
		refusal := store.Progress{Failure: errs.From(err)}
		err = errors.Join(err, c.store.AdvanceCommand(ctx, id, store.CommandOpen, store.CommandFailed, refusal))
	}
	return command, err
}

// start may tell one agent twice, which starts the command once. It never tells a second.
func (c *Control) start(ctx context.Context, sandbox string, launch wire.Command, hide *mask.Mask) error {
	told := map[int]bool{}
	err := c.persist(ctx, sandbox, keepWaiting, func(agent *guest.Client) error {
		if c.withEntry(sandbox, func(e *entry) { told[e.boots] = true }); len(told) > 1 {
			return errs.New(errs.Guest, "the sandbox was restarted while the command was starting")
		}
		return agent.Start(ctx, launch)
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
