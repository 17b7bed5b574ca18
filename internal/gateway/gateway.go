package gateway

import (
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var (
	gateway4, gateway6   = netip.MustParseAddr(wire.GatewayAddress), netip.MustParseAddr(wire.GatewayAddress6)
	loopback4, loopback6 = netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()
)

// OpenFile opens closed ranges to the one sandbox in whose folder it is, from its next policy on. Only root can write it.
const OpenFile = "network-open"

// Gateway is one sandbox's, whether or not that runs. It is safe for concurrent use.
type Gateway struct {
	host     *Host
	sandbox  string
	openPath string
	judge    atomic.Pointer[egress.Judge] // changes under mu
	names    *recent[binding, resolved]
	events   *journal
	// remembered holds the guest's TCP connections, for a later gateway to reset.
	remembered ledger[route]

	lookups, upward, downward *rate.Limiter
	resolving, dialing        atomic.Int32
	counters                  counters

	mu    sync.Mutex
	flows []*flow // by slot; nil where one has ended
	card  *card
}

type counters struct {
	sent, received, forwarded                    atomic.Uint64
	connections, deniedConnections, limitReached atomic.Uint64
	lookups, deniedLookups                       atomic.Uint64
}

// Stats count from the gateway's making. Sent and received are as the guest sees them.
type Stats struct {
	Attached       bool   `json:"attached"`
	SentBytes      uint64 `json:"sent_bytes"`
	ReceivedBytes  uint64 `json:"received_bytes"`
	ForwardedBytes uint64 `json:"forwarded_bytes"`
	ActiveTCP      uint64 `json:"active_tcp"`
	ActiveUDP      uint64 `json:"active_udp"`
	PendingDials   uint64 `json:"pending_dials"`
	TotalTCP       uint64 `json:"total_tcp"`
	DeniedTCP      uint64 `json:"denied_tcp"`
	Lookups        uint64 `json:"lookups"`
	DeniedLookups  uint64 `json:"denied_lookups"`
	LimitReached   uint64 `json:"limit_reached"`
}

// New returns a gateway that keeps its records in the sandbox's folder, and goes on from those that are there.
func (h *Host) New(sandbox, dir string, policy egress.Policy) *Gateway {
	g := &Gateway{
		host: h, sandbox: sandbox, openPath: filepath.Join(dir, OpenFile),
		names:      &recent[binding, resolved]{ledger: ledger[resolved]{filepath.Join(dir, namesFile), 384}, capacity: maxBindings},
		events:     newJournal(dir),
		remembered: ledger[route]{filepath.Join(dir, connectionsFile), 160},
		lookups:    rate.NewLimiter(rate.Inf, 0), upward: rate.NewLimiter(rate.Inf, 0), downward: rate.NewLimiter(rate.Inf, 0),
	}
	g.SetPolicy(policy)
	return g
}

// SetPolicy takes effect before it returns, and resets the connections that could not be made in the same way now.
func (g *Gateway) SetPolicy(policy egress.Policy) {
	opened, _ := os.ReadFile(g.openPath) // few have one
	judge := g.host.Operator.Opening(string(opened)).Judge(policy)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.judge.Store(judge)
	g.setRates(judge.Limits)
	for _, f := range g.flows {
		if f != nil {
			f.review(judge)
		}
	}
}

// Authority is the certificate that the guest has to trust, in PEM, or "" if the policy intercepts nothing.
func (g *Gateway) Authority() (string, error) {
	if !g.judge.Load().Policy.Intercepts() {
		return "", nil
	}
	return g.host.Authority.PEM()
}

// Stats returns the gateway's figures.
func (g *Gateway) Stats() Stats {
	c := &g.counters
	stats := Stats{
		SentBytes: c.sent.Load(), ReceivedBytes: c.received.Load(), ForwardedBytes: c.forwarded.Load(),
		PendingDials: uint64(g.dialing.Load()), TotalTCP: c.connections.Load(), DeniedTCP: c.deniedConnections.Load(),
		Lookups: c.lookups.Load(), DeniedLookups: c.deniedLookups.Load(), LimitReached: c.limitReached.Load(),
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	stats.Attached = g.card != nil
	for _, f := range g.flows {
		if f != nil && f.target.Protocol == egress.TCP {
			stats.ActiveTCP++
		} else if f != nil {
			stats.ActiveUDP++
		}
	}
	return stats
}

// Events returns the latest decisions, oldest first.
func (g *Gateway) Events() []Event { return g.events.all() }

// record reports whether the decision lets the guest go on. It comes before any refusal, so that whoever sees the one
// can find the other.
func (g *Gateway) record(d egress.Decision) (allowed bool) {
	if g.events.add(d); g.host.Observe != nil {
		g.host.Observe(g.sandbox, d)
	}
	switch {
	case d.Reason == egress.OverLimit:
		g.counters.limitReached.Add(1)
	case d.Outcome == egress.Denied && d.Protocol == egress.TCP:
		g.counters.deniedConnections.Add(1)
	case d.Outcome == egress.Denied && d.Protocol == egress.DNS:
		g.counters.deniedLookups.Add(1)
	}
	return d.Outcome == egress.Allowed || d.Outcome == egress.Learned
}
