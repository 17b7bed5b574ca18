package gateway

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	// keepAliveIdle finds the connections that the guest has dropped without a word.
	keepAliveIdle = time.Minute
	relayBytes    = 64 << 10
)

// serveTCP connects upstream before it answers the guest's SYN, so that a connect succeeds only if the real one does.
func (c *card) serveTCP(request *tcp.ForwarderRequest) {
	leave, open := c.enter()
	if !open {
		request.Complete(true)
		return
	}
	defer leave()
	accepted := false
	defer func() {
		if !accepted {
			request.Complete(true)
		}
	}()
	r := routeOf(request.ID())
	t, stale := c.target(egress.TCP, r.Destination)
	if len(stale) > 0 {
		c.refresh(c.ctx, stale)
		t, _ = c.target(egress.TCP, r.Destination)
	}
	f, d := c.open(r, t)
	if f == nil {
		return
	}
	defer f.close()
	var upstream stream
	if t.Port != dnsPort {
		var err error
		if upstream, err = f.dial(f.ctx, t, d); err != nil {
			return
		}
	}
	c.remembered.write(f.slot, r)
	var events waiter.Queue
	endpoint, failure := request.CreateEndpoint(&events)
	if failure != nil {
		return
	}
	request.Complete(false)
	accepted = true
	c.counters.connections.Add(1)
	guest := newGuestConn(f, endpoint, &events)
	defer guest.finish()
	if upstream == nil {
		c.serveDNSStream(f.ctx, guest)
		return
	}
	defer upstream.Close()
	f.carry(guest, upstream, t, d)
}

// carry learns what a connection speaks, and treats it accordingly.
func (f *flow) carry(guest *guestConn, upstream stream, t egress.Target, pending egress.Decision) {
	o := listen(guest, upstream, t.Port)
	if t = t.Naming(o.serverName); o.speech == speaksOther {
		t = t.Claiming(egress.Opaque)
	}
	d, handling := f.decide(t, o.speech)
	switch {
	case handling == proxied:
		f.proxyHTTP(o, t)
	case o.silent && d.Outcome != egress.Allowed:
		// It only tried the port.
		f.record(pending)
	case !f.record(d):
		f.cut()
	case handling == intercepted:
		f.intercept(o, t)
	case handling == watched:
		f.relay(guest, &httpWatch{Reader: o.guest, found: func() bool {
			d, _ := f.decide(t.Naming(""), speaksOther)
			if d.Outcome == egress.Allowed {
				d = d.Deny(egress.Unsupported, "HTTP in this form under a policy that has to see names")
			}
			return f.record(d)
		}}, o.upstream)
	default:
		f.relay(guest, o.guest, o.upstream)
	}
}

// relay passes each side's end on to the other, and a failure of either as a reset.
func (f *flow) relay(guest *guestConn, fromGuest io.Reader, upstream stream) {
	pass := func(to stream, from io.Reader) {
		// The wrappers hide ReadFrom and WriteTo, which would use smaller buffers of their own.
		if _, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, relayBytes)); err != nil {
			f.cut()
		}
		_ = to.CloseWrite() // it may have gone
	}
	downDone := make(chan struct{})
	go func() {
		defer close(downDone)
		pass(guest, upstream)
	}()
	pass(upstream, fromGuest)
	if guest.await(downDone, tcp.StateError) {
		f.cut()
	}
	<-downDone
}

// stream is a connection whose directions end one at a time.
type stream interface {
	net.Conn
	CloseWrite() error
}

// guestConn is the guest's side of a flow.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	events   *waiter.Queue
	ctx      context.Context
	spare    func() bool

	closing sync.Once
	closed  chan struct{}
}

func newGuestConn(f *flow, endpoint tcpip.Endpoint, events *waiter.Queue) *guestConn {
	endpoint.SocketOptions().SetKeepAlive(true)
	must(endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAliveIdle))))
	return &guestConn{
		TCPConn: gonet.NewTCPConn(events, endpoint), endpoint: endpoint, events: events,
		ctx: f.ctx, spare: context.AfterFunc(f.ctx, endpoint.Abort), closed: make(chan struct{}),
	}
}

// Write and CloseWrite fail once the flow is cut. The reset comes a moment later, and a clean end must not overtake it.
func (c *guestConn) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.TCPConn.Write(p)
}

func (c *guestConn) CloseWrite() error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	return c.TCPConn.CloseWrite()
}

// Close leaves the endpoint to finish.
func (c *guestConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.SetDeadline(time.Now())
}

// finish waits until the guest has taken all that was sent, since until then the connection holds memory and has to count.
func (c *guestConn) finish() {
	if c.CloseWrite() == nil {
		c.await(c.ctx.Done(), tcp.StateFinWait2, tcp.StateTimeWait, tcp.StateClose, tcp.StateError)
	}
	if !c.spare() || c.ctx.Err() != nil {
		c.endpoint.Abort()
	}
	c.endpoint.Close()
}

// await reports whether the connection came to one of the states before stop. The stack announces only the last ones.
func (c *guestConn) await(stop <-chan struct{}, states ...tcp.EndpointState) bool {
	entry, changed := waiter.NewChannelEntry(waiter.EventHUp | waiter.EventErr)
	c.events.EventRegister(&entry)
	defer c.events.EventUnregister(&entry)
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		if slices.Contains(states, tcp.EndpointState(c.endpoint.State())) {
			return true
		}
		select {
		case <-stop:
			return false
		case <-changed:
		case <-time.After(pause):
		}
	}
}
