package gateway

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// speech is the protocol that a connection opened with.
type speech int

const (
	speaksOther speech = iota
	speaksHTTP
	speaksTLS
	speaksDNS // to the gateway itself
)

// handling is how far the gateway looks into a connection.
type handling int

const (
	relayed     handling = iota
	watched              // relayed, unless its first line turns out to be HTTP's
	proxied              // HTTP, judged request by request
	intercepted          // likewise, within TLS
)

func handlingOf(judge *egress.Judge, t egress.Target, s speech) handling {
	switch {
	case s == speaksTLS && judge.Policy.InterceptsTLS(t):
		return intercepted
	case s == speaksHTTP && judge.MindsNames(t):
		return proxied
	case s == speaksOther && t.Claim == egress.Opaque && judge.MindsNames(t):
		return watched
	default:
		return relayed
	}
}

// flow is a TCP connection or a UDP conversation. Gateway.mu guards its target, speech and handling.
type flow struct {
	*Gateway
	ctx context.Context
	// cut resets both sides.
	cut   context.CancelFunc
	route route
	slot  int

	target   egress.Target
	speech   speech
	handling handling
	// usedAt is when a UDP flow last carried a datagram. It is nil for TCP.
	usedAt atomic.Pointer[time.Time]
}

// open admits a flow, or records why not and returns nil.
func (c *card) open(r route, t egress.Target) (*flow, egress.Decision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	judge, f := c.judge.Load(), &flow{Gateway: c.Gateway, route: r, target: t}
	d := judge.Connection(t)
	if toOwnResolver(r) {
		f.speech, d = speaksDNS, egress.Decision{Outcome: egress.Allowed, Protocol: t.Protocol, Address: r.Destination.Addr(), Port: dnsPort}
	}
	if f.slot = slices.Index(c.flows, nil); f.slot < 0 {
		f.slot = len(c.flows)
	}
	if f.slot >= judge.Limits.Connections && d.Outcome != egress.Denied {
		if idle := idlest(c.flows[:judge.Limits.Connections]); idle != nil {
			idle.cut()
			f.slot = idle.slot
		}
	}
	switch {
	case d.Outcome == egress.Denied:
	case f.slot >= judge.Limits.Connections:
		d = d.Deny(egress.OverLimit, fmt.Sprint(judge.Limits.Connections, " connections"))
	case c.host.flows.Add(1) > c.host.maxFlows:
		c.host.flows.Add(-1)
		d = d.Deny(egress.OverLimit, "connections that the host has room for")
	default:
		if f.slot == len(c.flows) {
			c.flows = append(c.flows, nil)
		}
		f.ctx, f.cut = context.WithCancel(c.ctx)
		c.flows[f.slot] = f
		return f, d
	}
	c.record(d)
	return nil, d
}

func toOwnResolver(r route) bool {
	return r.Destination.Port() == dnsPort && (r.Destination.Addr() == gateway4 || r.Destination.Addr() == gateway6)
}

func (f *flow) close() {
	f.cut()
	f.host.flows.Add(-1)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flows[f.slot] == f { // or it has given way
		f.flows[f.slot] = nil
	}
}

// decide judges the flow by what it has now said. Under the lock, so that it either sees a new policy or is reviewed by it.
func (f *flow) decide(t egress.Target, s speech) (egress.Decision, handling) {
	f.mu.Lock()
	defer f.mu.Unlock()
	judge := f.judge.Load()
	f.target, f.speech, f.handling = t, s, max(f.handling, handlingOf(judge, t, s))
	if f.handling == proxied && t.Claim == egress.Nameless {
		f.target = t.Claiming(egress.Pending) // its next request may have a name
	}
	return judge.Connection(t), f.handling
}

// review needs Gateway.mu.
func (f *flow) review(judge *egress.Judge) {
	if f.speech == speaksDNS || f.ctx.Err() != nil {
		return
	}
	if d := judge.Connection(f.target); d.Outcome == egress.Denied {
		f.record(d)
		f.cut()
	} else if f.handling == relayed && handlingOf(judge, f.target, f.speech) > watched {
		f.cut()
	}
}

func failed(d egress.Decision, why string) egress.Decision {
	d.Outcome, d.Reason, d.Rule = egress.Failed, "", why
	return d
}
