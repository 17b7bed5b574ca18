package control

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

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
	// ListedEnv names the variables that the command's description is to show.
	ListedEnv []string `json:",omitempty"`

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
		NoNewPrivileges: r.NoNewPrivileges || sandbox.NoNewPrivileges, Stdin: r.Stdin, ListedEnv: r.ListedEnv,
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
	return c.createCommand(ctx, key, sandbox, request, &starter{withInput: request.Detach})
}

// StreamCommand is CreateCommand, and OpenStream without input.
func (c *Control) StreamCommand(
	ctx context.Context, key, sandbox string, request CommandRequest, afterSeq uint64,
) (command store.Command, token string, stream *Stream, err error) {
	by := &starter{withInput: request.Detach, follows: true}
	defer by.close()
	if command, token, err = c.createCommand(ctx, key, sandbox, request, by); err == nil {
		stream, err = c.openStream(ctx, command, afterSeq, by)
	}
	return command, token, stream, err
}

func (c *Control) createCommand(
	ctx context.Context, key, sandbox string, request CommandRequest, by *starter,
) (command store.Command, token string, err error) {
	who, err := permit(ctx, apiv1.ScopeExec)
	if err := firstError(err, request.check()); err != nil {
		return command, "", err
	}
	// A sandbox that is gone may yet have a repeat to answer. One that is not the caller's must not count as used.
	if _, err := c.usable(ctx, who, sandbox); err == nil {
		defer c.useForCommand(sandbox)()
	}
	var opened *opening
	unlock := func() {}
	defer func() { unlock() }()
	command, token, err = c.createSession(ctx, who, "command", key, sandbox, request, streamTokenLifetime,
		func(s store.Sandbox) (store.Command, error) {
			command, err := c.pendingCommand(s, request)
			if err != nil || !request.Detach && (!by.follows || command.Traits.Terminal) {
				return command, err
			}
			// One commit then records both the command and its start. Nobody else has the ID yet, so the lock is free.
			unlock, _ = c.starting.Lock(ctx, command.ID)
			command.ProjectID, command.SandboxID = s.ProjectID, s.ID
			opened, err = c.open(ctx, &command, by)
			return command, err
		})
	switch {
	case err != nil:
	case opened != nil && opened.launch.ID == command.ID:
		err = c.launch(ctx, opened, by)
	case request.Detach:
		command, err = c.startOnce(ctx, command.ID, by)
	}
	return command, token, err
}
