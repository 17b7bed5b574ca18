package node

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// bootTimeout allows for an emulated guest on a busy host.
	bootTimeout = 3 * time.Minute
	// connectTimeout is for a guest that has booted.
	connectTimeout = time.Minute
	// freezeTimeout is all the say that a guest has in its own pause.
	freezeTimeout = 30 * time.Second
)

var errSilent = errs.New(errs.Guest, "the sandbox's agent does not answer").With("reason", "guest_unresponsive")

// resident is a live machine, and the one session with its agent.
type resident struct {
	machine   runtime.Machine
	hostname  string
	mounts    []wire.Mount
	network   *network
	unplug    func()
	footprint footprint

	// gate is held while a session is opened, or closed for a pause. It is a channel so that waiting can be cancelled.
	gate   chan struct{}
	paused atomic.Bool
	agent  atomic.Pointer[guest.Client]
	// loan stands in place of agent, until the next disconnect.
	loan atomic.Pointer[Loan]
}

// newResident returns one also if the machine cannot be given its network.
func newResident(machine runtime.Machine, network *network, hostname string, paused bool) (*resident, error) {
	err := network.plugIn(machine)
	r := &resident{machine: machine, hostname: hostname, network: network, unplug: network.unplug, gate: make(chan struct{}, 1)}
	r.paused.Store(paused)
	return r, err
}

func (r *resident) enter(ctx context.Context) (leave func(), err error) {
	select {
	case r.gate <- struct{}{}:
		return func() { <-r.gate }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (r *resident) guest(ctx context.Context) (*guest.Client, error) {
	leave, err := r.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	return r.connectIfRunning(ctx)
}

// connectIfRunning needs the gate.
func (r *resident) connectIfRunning(ctx context.Context) (*guest.Client, error) {
	if r.paused.Load() {
		return nil, guest.ErrDisconnected
	}
	agent, err := r.connect(ctx, connectTimeout)
	if _, ended := errors.AsType[runtime.Ending](err); ended {
		return nil, guest.ErrDisconnected
	}
	return agent, err
}

// connect configures the guest before it shares the session, so that no command sees a stale clock or randomness.
// The caller holds the gate.
func (r *resident) connect(ctx context.Context, timeout time.Duration) (*guest.Client, error) {
	if agent := r.agent.Load(); agent != nil && !agent.Closed() {
		return agent, nil
	}
	r.disconnect()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errSilent)
	defer cancel()
	agent, err := guest.Connect(ctx, r.machine)
	if err != nil {
		return nil, err
	}
	return agent, r.configure(ctx, agent)
}

// configure closes the session if it fails. The caller holds the gate.
func (r *resident) configure(ctx context.Context, agent *guest.Client) (err error) {
	// The volumes first, since Configure lets a template's start command go on.
	if err = agent.Mount(ctx, r.mounts); err == nil {
		err = agent.Configure(ctx, r.hostname)
	}
	if err == nil {
		err = r.network.earnTrust(ctx, agent)
	}
	if err != nil {
		agent.Close()
		return err
	}
	r.agent.Store(agent)
	return nil
}

// takeOver is resume, for a guest that runs and has a session already.
func (r *resident) takeOver(ctx context.Context, agent *guest.Client) error {
	leave, err := r.enter(ctx)
	if err != nil {
		agent.Close()
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, errSilent)
	defer cancel()
	return r.configure(ctx, agent)
}

func (r *resident) disconnect() {
	if agent := r.agent.Swap(nil); agent != nil {
		agent.Close()
	}
	if loan := r.loan.Swap(nil); loan != nil {
		loan.end()
	}
}

// resume returns once the guest runs and is ready for commands.
func (r *resident) resume(ctx context.Context, timeout time.Duration) error {
	leave, err := r.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if r.paused.Load() {
		if err := r.machine.Resume(ctx); err != nil {
			return err
		}
		r.paused.Store(false)
		r.network.ResetStale()
	} else if r.loan.Load() != nil {
		return nil
	}
	_, err = r.connect(ctx, timeout)
	return err
}

// freeze returns the agent, if that answers. A guest that refuses is paused all the same. The caller holds the gate.
func (r *resident) freeze(ctx context.Context) *guest.Client {
	ctx, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	agent, err := r.connect(ctx, freezeTimeout)
	if err != nil {
		return nil
	}
	_ = agent.Freeze(ctx, true)
	return agent
}

// pause, if graceful, freezes the guest's commands first, so that none runs between a later resume and its new clock. It also has
// the guest write its caches out, so that its disk is whole if its memory is never used again.
func (r *resident) pause(ctx context.Context, graceful bool) error {
	leave, err := r.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if r.paused.Load() {
		return nil
	}
	if graceful {
		r.freeze(ctx)
	}
	r.disconnect()
	if err := r.machine.Pause(ctx); err != nil {
		_, thawErr := r.connect(ctx, freezeTimeout)
		return errors.Join(err, thawErr)
	}
	r.paused.Store(true)
	return nil
}
