// Package interpreter is the host's end of the code interpreter, and holds in guest/ the files that are its other end.
//
// A call is one connection to the interpreter's socket: a line of JSON that is the request, and then lines that are events.
// The guest keeps an execution's events, so a call that a pause cuts off is made again, for the rest. Stored templates have the
// files of the release that built them, so the host goes on speaking every released version.
//
// The interpreter is as hostile as its guest. All that it sends is bounded and checked before it leaves this package.
package interpreter

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	version = 1

	// MaxOutputBytes bounds an execution's text and results together, as JSON.
	MaxOutputBytes = 16 << 20
	// maxCallBytes has room for an error and the end, too.
	maxCallBytes = MaxOutputBytes + 2<<20

	// patience is for a kernel to start, or to be killed, in an emulated guest.
	patience = 3 * time.Minute
)

var (
	errMissing = errs.New(errs.Precondition, "the sandbox has no code interpreter: run `hutch setup %[1]s`, and use the template %[1]s",
		apiv1.InterpreterTemplate).With("reason", apiv1.ReasonNoInterpreter)
	errEnded  = errs.New(errs.Guest, "the sandbox's interpreter ended, and its contexts with it").With("reason", "interpreter_ended")
	errSilent = errs.New(errs.Guest, "the sandbox's interpreter does not answer").With("reason", "guest_unresponsive")
)

// Site is the interpreter of one sandbox.
type Site struct {
	SandboxID string
	// Launch is Program as a command of the sandbox's. Kernels get its variables, and it is started if no interpreter runs.
	Launch wire.Command
}

type request struct {
	Version int             `json:"version"`
	Op      string          `json:"op"`
	Sandbox string          `json:"sandbox"` // a kernel reseeds when this changes
	Env     json.RawMessage `json:"env,omitempty"`

	Context  string `json:"context,omitempty"`
	Language string `json:"language,omitempty"`
	Cwd      string `json:"cwd,omitempty"`

	Execution      string            `json:"execution,omitempty"`
	Code           string            `json:"code,omitempty"`
	ExecutionEnv   map[string]string `json:"execution_env,omitempty"`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty"`
	// Resume asks for an execution's events after the first Skip, and never starts it.
	Resume bool `json:"resume,omitempty"`
	Skip   int  `json:"skip,omitempty"`
}

// send makes a call, and passes its events to handle until that has had the last. sent says that the guest may have acted on it.
func (s Site) send(ctx context.Context, agent *guest.Client, r request, events *reader, handle func(event) (last bool, err error)) (sent bool, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience+time.Duration(r.TimeoutSeconds*float64(time.Second)), errSilent)
	defer cancel()
	conn, env, err := agent.DialSocket(ctx, socket, s.Launch.Env)
	switch closed := errors.Is(err, guest.ErrSocketClosed); {
	case closed && r.Resume:
		return false, errEnded
	case closed:
		if err = s.start(ctx, agent); err == nil {
			conn, env, err = agent.DialSocket(ctx, socket, s.Launch.Env)
		}
	}
	if err != nil {
		return false, explainMissing(err)
	}
	defer conn.Close()
	r.Version, r.Sandbox, r.Env = version, s.SandboxID, env
	if err = json.NewEncoder(conn).Encode(r); err != nil {
		err = errEnded
	} else {
		err = events.read(conn, handle)
	}
	switch {
	case !errors.Is(err, errEnded):
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case agent.Closed():
		err = guest.ErrDisconnected
	}
	return true, err
}

func explainMissing(err error) error {
	if reason := wire.Reason(errs.From(err).Detail("reason")); reason == wire.ReasonProgramNotFound || reason == wire.ReasonUnsupported {
		return errMissing
	}
	return err
}

// start is for an interpreter that was killed, or whose template has another start command. Of two at once, one gives way.
func (s Site) start(ctx context.Context, agent *guest.Client) error {
	if err := agent.Start(ctx, s.Launch); err != nil {
		return err
	}
	output, err := agent.Attach(ctx, s.Launch.ID, 0)
	if err != nil {
		return err
	}
	defer output.Close()
	for {
		event, err := output.Next()
		switch {
		case err != nil:
			return err
		case event.Exit != nil:
			return errs.New(errs.Guest, "the sandbox's interpreter does not start: run %s as a command to see why", Program)
		case event.Data != nil && !event.Stderr:
			return nil
		}
	}
}

// reader reads the events of one call, also over several connections.
type reader struct{ events, bytes int }

// read fails with errEnded if the connection does.
func (r *reader) read(from io.Reader, handle func(event) (last bool, err error)) error {
	room := &io.LimitedReader{R: from, N: int64(maxCallBytes - r.bytes)}
	for lines := bufio.NewReader(room); ; {
		line, err := lines.ReadBytes('\n')
		var e event
		switch {
		case err != nil && room.N == 0:
			return violation("over %d bytes", maxCallBytes)
		case err != nil:
			return errEnded
		case !utf8.Valid(line) || json.Unmarshal(line, &e) != nil:
			return violation("an event that cannot be read")
		case e.Type == "refusal":
			return e.refusal()
		}
		r.events, r.bytes = r.events+1, r.bytes+len(line)
		if last, err := handle(e); last || err != nil {
			return err
		}
	}
}

func violation(format string, args ...any) error {
	return errs.New(errs.Guest, "the sandbox's interpreter broke the protocol: %s", fmt.Sprintf(format, args...))
}
