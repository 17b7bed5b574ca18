package gateway

import (
	"context"
	"net"

	"golang.org/x/time/rate"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	// lookupBurstSeconds lets a package manager start.
	lookupBurstSeconds = 2
	// A limited connection moves in steps of a tenth of a second.
	stepsPerSecond = 10
)

func (g *Gateway) setRates(limits egress.Limits) {
	set := func(limiter *rate.Limiter, perSecond, burst int) {
		limiter.SetBurst(burst)
		if limiter.SetLimit(rate.Limit(perSecond)); perSecond == 0 {
			limiter.SetLimit(rate.Inf)
		}
	}
	set(g.lookups, limits.DNSPerSecond, lookupBurstSeconds*limits.DNSPerSecond)
	for _, limiter := range []*rate.Limiter{g.upward, g.downward} {
		set(limiter, limits.BytesPerSecond, max(limits.BytesPerSecond/stepsPerSecond, relayBytes))
	}
}

// metered is an upstream connection, counted and held to the sandbox's bandwidth.
type metered struct {
	stream
	flow  *flow
	spare func() bool
}

func (f *flow) meter(conn *net.TCPConn) *metered {
	return &metered{conn, f, context.AfterFunc(f.ctx, func() {
		_ = conn.SetLinger(0) // a reset, so that the server does not take a request that was cut for a whole one
		_ = conn.Close()
	})}
}

// step is how much may move at once. It is within any burst, whatever a new policy sets meanwhile.
func step(limiter *rate.Limiter, wanted int) int {
	if limit := limiter.Limit(); limit != rate.Inf {
		wanted = min(wanted, int(limit)/stepsPerSecond)
	}
	return min(wanted, relayBytes)
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.stream.Read(p[:step(m.flow.downward, len(p))])
	m.flow.counters.forwarded.Add(uint64(n))
	if waitErr := m.flow.downward.WaitN(m.flow.ctx, n); waitErr != nil {
		return 0, waitErr
	}
	return n, err
}

func (m *metered) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		n := step(m.flow.upward, len(p)-written)
		if err = m.flow.upward.WaitN(m.flow.ctx, n); err == nil {
			n, err = m.stream.Write(p[written : written+n])
			written += n
		}
	}
	m.flow.counters.forwarded.Add(uint64(written))
	return written, err
}

func (m *metered) CloseWrite() error {
	if err := m.flow.ctx.Err(); err != nil {
		return err
	}
	return m.stream.CloseWrite()
}

func (m *metered) Close() error {
	if m.flow.ctx.Err() == nil && m.spare() {
		return m.stream.Close()
	}
	return nil // it is being reset
}
