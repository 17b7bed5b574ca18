package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const (
	// abandonedAfter deletes the sandbox of a session that could not: its process was killed, or its token has ended.
	abandonedAfter = 5 * time.Minute
	// touchesPerTimeout lets a few fail.
	touchesPerTimeout = 4
	cleanupTimeout    = 10 * time.Second
)

var errEnded = errors.New("the session has ended")

// workspace is what one session has: a sandbox from its first call on, and another if that is lost.
type workspace struct {
	// api is replaced when the session's token is rotated.
	api     atomic.Pointer[client.Client]
	request apiv1.CreateSandboxRequest
	log     *slog.Logger
	calls   *semaphore.Weighted

	// life ends the calls that are under way.
	life         context.Context
	end          context.CancelFunc
	stopTouching func()

	// creating is held while current is made.
	creating sync.Mutex
	current  atomic.Pointer[machine]
}

// machine is what the session knows of one sandbox.
type machine struct {
	creation apiv1.Accepted
	ready    atomic.Bool
	outputs  atomic.Int64

	// writing keeps calls that a model makes together from undoing each other's edits.
	writing sync.Mutex

	snapshotsMu sync.Mutex
	snapshots   map[string]string // IDs by name
}

// sandbox is a machine, as one call uses it.
type sandbox struct {
	*machine
	api *client.Client
	id  string
}

func (s sandbox) files() client.Files { return s.api.Files(s.id, apiv1.FileAccess{}) }

func newWorkspace(ctx context.Context, api *client.Client, request apiv1.CreateSandboxRequest, log *slog.Logger) *workspace {
	if request.AutoLifecycle == nil {
		request.IdleTimeout = cmp.Or(request.IdleTimeout, apiv1.Duration(abandonedAfter))
		request.IdleAction = cmp.Or(request.IdleAction, apiv1.IdleDelete)
	}
	request.Name = cmp.Or(request.Name, "mcp")
	w := &workspace{request: request, log: log, calls: semaphore.NewWeighted(maxCallsAtOnce), stopTouching: func() {}}
	w.api.Store(api)
	w.life, w.end = context.WithCancel(ctx)
	if request.IdleAction == apiv1.IdleDelete && request.AutoLifecycle == nil {
		w.stopTouching = every(w.life, time.Duration(request.IdleTimeout)/touchesPerTimeout, w.touch)
	}
	return w
}

// touch keeps the sandbox from being idle. If that fails for good, the next call finds out why.
func (w *workspace) touch(ctx context.Context) {
	if m := w.current.Load(); m != nil {
		for range w.api.Load().Processes(ctx, m.creation.SandboxID) {
			break
		}
	}
}

// close leaves no sandbox behind, and so no snapshot.
func (w *workspace) close() {
	w.end()
	w.stopTouching()
	w.creating.Lock()
	defer w.creating.Unlock()
	if m := w.current.Load(); m != nil {
		w.discard(m)
	}
}

func (w *workspace) discard(m *machine) {
	w.current.CompareAndSwap(m, nil)
	ctx, release := lingering(w.life)
	defer release()
	if err := w.api.Load().Delete(ctx, m.creation.SandboxID); err != nil && refusal(err).Code != apiv1.CodeNotFound {
		w.log.Warn("an MCP session leaves its sandbox to the idle timeout", "sandbox", m.creation.SandboxID, "error", err)
	}
}

// lingering returns a context that outlasts ctx for long enough to tidy up.
func lingering(ctx context.Context) (_ context.Context, release func()) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTimeout, cancel) })
	return later, func() { stop(); cancel() }
}

// use runs a tool on the sandbox.
func (w *workspace) use(ctx context.Context, run func(context.Context, sandbox) (reply, error)) (reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.life, func() { cancel(errEnded) })()
	s, err := w.open(ctx)
	if err != nil {
		return reply{}, fmt.Errorf("cannot make the sandbox, which is for the user to mend: %w", err)
	}
	answer, err := run(ctx, s)
	if client.Asleep(err) {
		if err = s.api.Wake(ctx, s.id, apiv1.WakeRequest{}); err == nil {
			answer, err = run(ctx, s)
		}
	}
	if err != nil && ctx.Err() == nil {
		err = cmp.Or(w.recover(ctx, s), err)
	}
	return answer, cmp.Or(context.Cause(ctx), err)
}

// open leaves a create that its call gave up on for the next call to wait for.
func (w *workspace) open(ctx context.Context) (sandbox, error) {
	m, err := w.begin(ctx)
	if err != nil {
		return sandbox{}, err
	}
	s := sandbox{m, w.api.Load(), m.creation.SandboxID}
	if !m.ready.Load() {
		if ended, err := s.api.Outcome(ctx, m.creation); err != nil {
			if ended != nil { // which has left nothing behind
				w.current.CompareAndSwap(m, nil)
			}
			return s, err
		}
		m.ready.Store(true)
	}
	return s, nil
}

func (w *workspace) begin(call context.Context) (*machine, error) {
	w.creating.Lock()
	defer w.creating.Unlock()
	if w.life.Err() != nil {
		return nil, errEnded
	} else if m := w.current.Load(); m != nil {
		return m, nil
	}
	// A request that was cut short would leave a sandbox whose ID nobody has.
	ctx, release := lingering(withCause(w.life, causeOf(call)))
	defer release()
	request, api := w.request, w.api.Load()
	byDefault := request.Template == "" && request.Snapshot == ""
	if byDefault {
		request.Template = apiv1.InterpreterTemplate
	}
	creation, err := api.BeginCreate(ctx, request)
	if byDefault && slices.Contains([]apiv1.ErrorCode{apiv1.CodeNotFound, apiv1.CodeForbidden, apiv1.CodeFailedPrecondition}, refusal(err).Code) {
		request.Template = apiv1.DefaultTemplate
		creation, err = api.BeginCreate(ctx, request)
	}
	if err != nil {
		return nil, err
	}
	m := &machine{creation: creation, snapshots: map[string]string{}}
	w.current.Store(m)
	return m, nil
}

// recover says what has become of a sandbox that no longer runs, and readies the next call. It is nil for any other. The call is
// not repeated, since it counted on what was lost.
func (w *workspace) recover(ctx context.Context, s sandbox) error {
	const fresh = "its files and snapshots are gone, and the next call gets a new one"
	described, err := s.api.Sandbox(ctx, s.id)
	if refusal(err).Code == apiv1.CodeNotFound || described.State == apiv1.StateDeleting {
		w.current.CompareAndSwap(s.machine, nil)
		return errors.New("the sandbox was deleted: " + fresh)
	} else if described.State != apiv1.StateStopped && described.State != apiv1.StateFailed {
		return nil
	}
	what := "the sandbox has " + string(described.State)
	if len(described.Conditions) > 0 && described.Conditions[0].Message != "" {
		what += fmt.Sprintf(" (%.300s)", described.Conditions[0].Message)
	}
	switch err := s.api.Start(ctx, s.id); {
	case err == nil:
		return errors.New(what + ", and was started again: its processes are gone, and perhaps the latest changes to its files")
	case refusal(err).Code == "" || refusal(err).Retryable:
		return fmt.Errorf("%s, and cannot start yet: %w", what, err)
	case len(s.snapshotNames()) > 0:
		return fmt.Errorf("%s, and cannot start again: use rollback, with one of %q", what, s.snapshotNames())
	default:
		w.discard(s.machine)
		return errors.New(what + ", and cannot start again: " + fresh)
	}
}
