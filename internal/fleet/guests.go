package fleet

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	greetingTimeout = 2 * time.Minute
	observeTimeout  = 2 * time.Second
)

var errNodeAway = errs.New(errs.Unavailable, "the sandbox's node cannot be reached: try again").With("reason", apiv1.ReasonNodeUnreachable)

// Guest speaks to the agent over its own channel, which the node lends. It waits only a little for a node that is away.
func (f *Fleet) Guest(ctx context.Context, id string) (*guest.Client, error) {
	if agent := f.agentOf(id); agent != nil {
		return agent, nil
	}
	unlock, err := f.connecting.Lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	w := f.locate(id)
	if agent := f.agentOf(id); agent != nil {
		return agent, nil
	} else if !w.onlyThere() {
		return nil, guest.ErrDisconnected
	}
	ctx, cancel := context.WithTimeoutCause(ctx, greetingTimeout, errs.New(errs.Guest, "the sandbox's agent does not answer").With("reason", "guest_unresponsive"))
	defer cancel()
	agent, err := guest.ConnectBy(ctx, func(context.Context) (net.Conn, error) { return f.borrow(ctx, w) })
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.spots[id]; s != nil && s.NodeID == w.NodeID {
		s.agent = agent
		return agent, nil
	}
	f.spawn(agent.Close)
	return nil, guest.ErrDisconnected
}

func (f *Fleet) agentOf(id string) *guest.Client {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.spots[id]; s != nil && s.agent != nil && !s.agent.Closed() {
		return s.agent
	}
	return nil
}

func (f *Fleet) borrow(ctx context.Context, w whereabouts) (conn net.Conn, _ error) {
	patience, cancel := context.WithTimeoutCause(ctx, 2*f.reportInterval(), errNodeAway)
	defer cancel()
	err := f.onNode(patience, w.Placement, func(l *link, warrant uplink.Warrant) (err error) {
		conn, err = uplink.Lend.Open(ctx, l.Session, uplink.Order{Warrant: warrant, Sandbox: w.ID})
		return err
	})
	if errors.Is(err, errNodeLost) {
		err = guest.ErrDisconnected
	}
	if err != nil {
		return nil, guest.Refusal{Cause: err}
	}
	return conn, nil
}

// earnTrust is for a session that began before the policy. The node sees to those that begin later.
func (f *Fleet) earnTrust(ctx context.Context, id string) error {
	agent, err := f.Guest(ctx, id)
	if errors.Is(err, guest.ErrDisconnected) {
		return nil
	}
	authority, authorityErr := f.Gateways.Authority.PEM()
	if err = errors.Join(err, authorityErr); err != nil {
		return err
	}
	return agent.Trust(ctx, authority)
}

// traffic is empty while the node is away.
func (f *Fleet) traffic(id string) (t uplink.Traffic) {
	w := f.locate(id)
	if w.usable {
		ctx, cancel := context.WithTimeout(f.life, observeTimeout)
		defer cancel()
		_ = f.onNode(ctx, w.Placement, func(l *link, warrant uplink.Warrant) (err error) {
			t, err = uplink.Observe.Do(ctx, l.Session, uplink.Order{Warrant: warrant, Sandbox: id})
			return err
		})
	}
	return t
}

// NetworkEvents are those since the sandbox came to its node, or that it brought along.
func (f *Fleet) NetworkEvents(id string) []gateway.Event { return f.traffic(id).Events }

// NetworkStats count from when it came.
func (f *Fleet) NetworkStats(id string) gateway.Stats { return f.traffic(id).Stats }

// MemoryBytes is as for a node.Node.
func (f *Fleet) MemoryBytes(id string) int64 { return f.traffic(id).MemoryBytes }
