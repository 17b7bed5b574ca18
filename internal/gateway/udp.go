package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	udpIdleTimeout   = time.Minute
	udpGraceTime     = time.Second
	maxDatagramBytes = 65507
)

type datagramFlow struct {
	*flow
	upstream *net.UDPConn
}

func (f *datagramFlow) touch() {
	now := time.Now()
	f.usedAt.Store(&now)
	_ = f.upstream.SetReadDeadline(now.Add(udpIdleTimeout)) // the next read says if it is closed
}

// idlest returns a UDP flow that may give way to a new one, or nil. Nothing tells the gateway when a guest closes its socket.
func idlest(flows []*flow) (found *flow) {
	oldest := time.Now().Add(-udpGraceTime)
	for _, f := range flows {
		if usedAt := f.usedAt.Load(); usedAt != nil && usedAt.Before(oldest) {
			found, oldest = f, *usedAt
		}
	}
	return found
}

// serveUDP runs on the card's reader. If it returns false, the stack answers "port unreachable".
func (c *card) serveUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	r, payload := routeOf(id), packet.Data().AsRange().ToSlice()
	if toOwnResolver(r) {
		c.serveDNSDatagram(r, payload)
		return true
	}
	known, _ := c.datagrams.Load(r)
	f, _ := known.(*datagramFlow)
	if f == nil || f.ctx.Err() != nil {
		t, _ := c.target(egress.UDP, r.Destination)
		opened, d := c.open(r, t.Claiming(egress.Opaque))
		if opened == nil {
			return false
		} else if t.Port == dnsPort {
			// Whichever server the guest meant, only the gateway can keep a denied name from leaving.
			opened.close()
			c.serveDNSDatagram(r, payload)
			return true
		} else if f = c.connectUDP(opened, d, packet); f == nil {
			opened.close()
			return false
		}
	}
	if c.upward.AllowN(time.Now(), len(payload)) {
		f.touch()
		n, err := f.upstream.Write(payload)
		c.counters.forwarded.Add(uint64(n))
		return !errors.Is(err, syscall.ECONNREFUSED)
	}
	return true
}

func (c *card) connectUDP(opened *flow, d egress.Decision, first *stack.PacketBuffer) *datagramFlow {
	if c.host.proxies(opened.target) {
		c.record(d.Deny(egress.Unsupported, "UDP through the operator's proxy"))
		return nil
	}
	upstream, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(opened.target.Address, opened.target.Port)))
	if err != nil {
		c.record(failed(d, rootCause(err)))
		return nil
	}
	c.record(d)
	f, first := &datagramFlow{opened, upstream}, first.Clone()
	f.touch()
	context.AfterFunc(f.ctx, func() { _ = upstream.Close() })
	c.datagrams.Store(f.route, f)
	c.tasks.Go(func() {
		defer first.DecRef()
		defer c.datagrams.CompareAndDelete(f.route, f)
		defer f.close()
		if errors.Is(c.relayDatagrams(f), syscall.ECONNREFUSED) {
			c.reject(first, stack.RejectIPv4WithICMPPortUnreachable, stack.RejectIPv6WithICMPPortUnreachable)
		}
	})
	return f
}

func (c *card) relayDatagrams(f *datagramFlow) error {
	datagram := make([]byte, maxDatagramBytes)
	for {
		n, err := f.upstream.Read(datagram)
		if err != nil {
			return err
		} else if err := c.downward.WaitN(f.ctx, n); err != nil {
			return err
		}
		f.touch()
		c.counters.forwarded.Add(uint64(n))
		c.sendDatagram(f.route, datagram[:n])
	}
}
