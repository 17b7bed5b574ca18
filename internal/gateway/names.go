package gateway

import (
	"context"
	"hash/fnv"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	maxBindings = 2048
	// bindingLife is how long an address counts as a name's, before the gateway asks again. Addresses change hands.
	bindingLife = 10 * time.Minute
	// lookupTimeout ends before a guest's resolver would have tried twice.
	lookupTimeout = 8 * time.Second
	maxAddresses  = 32
	maxRefreshes  = 4
)

// standIns are what guests are told of names that only the proxy resolves.
var standIns = netip.MustParsePrefix("198.18.0.0/15")

// binding is an answer that the guest was given.
type binding struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
}

type resolved struct {
	binding
	At time.Time `json:"at"`
}

func (r resolved) key() binding    { return r.binding }
func (r resolved) date() time.Time { return r.At }

func (g *Gateway) bind(name string, address netip.Addr) {
	b := binding{name, address}
	g.names.update(b, func(r *resolved) { *r = resolved{b, time.Now()} })
}

// namesOf has the latest first.
func (g *Gateway) namesOf(address netip.Addr) (fresh, stale []string) {
	found := g.names.filter(func(r *resolved) bool { return r.Address == address })
	slices.SortFunc(found, func(a, b resolved) int { return b.At.Compare(a.At) })
	for _, r := range found {
		if time.Since(r.At) < bindingLife || g.standsIn(address) {
			fresh = append(fresh, r.Name)
		} else {
			stale = append(stale, r.Name)
		}
	}
	return fresh, stale
}

// latest returns the addresses that the guest was given for a name, in answers that still hold.
func (g *Gateway) latest(name string) (addresses []netip.Addr) {
	for _, r := range g.names.filter(func(r *resolved) bool { return r.Name == name && time.Since(r.At) < answerSeconds*time.Second }) {
		addresses = append(addresses, inGuest(r.Address))
	}
	return addresses[:min(len(addresses), maxAddresses)]
}

func (g *Gateway) standsIn(address netip.Addr) bool {
	return g.host.Operator.Resolves && standIns.Contains(address)
}

// target is what the gateway knows of a destination. It also returns the names that the address once had.
func (g *Gateway) target(protocol egress.Protocol, destination netip.AddrPort) (t egress.Target, stale []string) {
	t = egress.Target{Protocol: protocol, Address: onHost(destination.Addr().Unmap()), Port: destination.Port()}
	if t.Resolved, stale = g.namesOf(t.Address); g.standsIn(t.Address) && len(t.Resolved) > 0 {
		t.Address = netip.Addr{}
	} else {
		t = withOwner(t)
	}
	return t, stale
}

// onHost and inGuest let the gateway's address stand for the host's loopback, which a guest cannot name.
func onHost(address netip.Addr) netip.Addr {
	switch address {
	case gateway4:
		return loopback4
	case gateway6:
		return loopback6
	}
	return address
}

func inGuest(address netip.Addr) netip.Addr {
	switch address {
	case loopback4:
		return gateway4
	case loopback6:
		return gateway6
	}
	return address
}

// refresh is for a guest that has kept an answer for long.
func (g *Gateway) refresh(ctx context.Context, stale []string) {
	for _, name := range stale[:min(len(stale), maxRefreshes)] {
		if d := g.judge.Load().Lookup(name); d.Outcome != egress.Denied {
			_ = g.ask(ctx, d, func(ctx context.Context) error { // the connection is judged by what is known afterwards
				_, _, err := g.resolve(ctx, name)
				return err
			})
		}
	}
}

// resolve binds a name to its addresses, and returns those. It leaves out any in a closed range, and says which that was.
func (g *Gateway) resolve(ctx context.Context, name string) (open []netip.Addr, closed string, err error) {
	if o := g.host.Operator; o.Resolves && !o.Direct.HaveName(name) {
		return []netip.Addr{g.standIn(name)}, "", nil
	}
	// Both families, since only then does "not found" mean that there is no such name.
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", absolute(name))
	for _, address := range addresses[:min(len(addresses), maxAddresses)] {
		t, _ := g.target(egress.DNS, netip.AddrPortFrom(address.WithZone(""), 0))
		if closing := g.judge.Load().Closed(t); closing != "" || !t.Address.IsValid() {
			closed = closing
			continue
		}
		g.bind(name, t.Address)
		open = append(open, inGuest(t.Address))
	}
	return open, closed, err
}

// absolute keeps the host's search domains from turning an allowed name into another. A single label means nothing without them.
func absolute(name string) string {
	if strings.Contains(name, ".") {
		return name + "."
	}
	return name
}

// standIn gives each name an address of its own.
func (g *Gateway) standIn(name string) netip.Addr {
	g.mu.Lock()
	defer g.mu.Unlock()
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name)) // never fails
	for n := hash.Sum32(); ; n++ {
		address := netip.AddrFrom4([4]byte{198, 18 + byte(n>>16&1), byte(n >> 8), byte(n)})
		if names, _ := g.namesOf(address); len(names) == 0 || names[0] == name {
			g.bind(name, address)
			return address
		}
	}
}
