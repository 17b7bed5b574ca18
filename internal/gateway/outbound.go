package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// addressTimeout is for each of a name's addresses but the last, so that one which swallows packets leaves time for the next.
const addressTimeout = 4 * time.Second

// Roots are the authorities that the host and the operator trust.
func (h *Host) Roots() *x509.CertPool { return h.roots() }

// Decide is for a target of egress.ParseTarget. It looks nothing up, and so may allow a name that Dial then refuses.
func Decide(judge *egress.Judge, t egress.Target) egress.Decision {
	return judge.Connection(withOwner(t))
}

func withOwner(t egress.Target) egress.Target {
	t.OwnAddress = t.Address.IsValid() && slices.ContainsFunc(egress.Spellings(t.Address), owns)
	return t
}

// Dial connects the server itself to a target of egress.ParseTarget, as a gateway would a guest: to the very address that was
// judged, and by way of the operator's proxy. Its errors are fit for the caller to see.
func (h *Host) Dial(ctx context.Context, judge *egress.Judge, t egress.Target) (net.Conn, error) {
	// Before the look-up, which would itself carry a name beyond the bounds.
	if d := Decide(judge, t); d.Outcome == egress.Denied {
		return nil, errors.New(d.Message())
	}
	allowed, err := h.locate(ctx, judge, t)
	for i, t := range allowed {
		wait := addressTimeout
		if i == len(allowed)-1 {
			wait = dialTimeout
		}
		var conn net.Conn
		if conn, err = h.connect(ctx, t, wait); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// locate returns a target for each address that is allowed, and fails if there is none.
func (h *Host) locate(ctx context.Context, judge *egress.Judge, t egress.Target) (allowed []egress.Target, err error) {
	if t.Address.IsValid() || h.Operator.Resolves && !h.Operator.Direct.HaveName(t.Name) {
		return []egress.Target{withOwner(t)}, nil
	}
	var addresses []netip.Addr
	if addresses, err = net.DefaultResolver.LookupNetIP(ctx, "ip", absolute(t.Name)); len(addresses) == 0 {
		// The resolver's own words have its address.
		if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
			return nil, fmt.Errorf("there is no host %s", t.Name)
		}
		return nil, fmt.Errorf("the resolver gave no answer about %s", t.Name)
	}
	for _, address := range addresses[:min(len(addresses), maxAddresses)] {
		t.Address = egress.Spellings(address)[0]
		t = withOwner(t)
		if d := judge.Connection(t); d.Outcome == egress.Denied {
			err = errors.New(d.Message())
		} else {
			allowed = append(allowed, t)
		}
	}
	return allowed, err
}

func (h *Host) connect(ctx context.Context, t egress.Target, wait time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	conn, err := h.open(ctx, t, func(conn *net.TCPConn) stream { return conn })
	if err != nil {
		return nil, fmt.Errorf("cannot connect: %s", h.explain(t, err))
	}
	return conn, nil
}
