package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/secret"
)

// maxHostFlows bounds all sandboxes together, as does half of the server's descriptors.
const maxHostFlows = 32768

// Options are what all of a host's gateways share.
type Options struct {
	Operator  egress.Operator
	Authority *secret.Authority
	// Secret returns the value of one of a sandbox's. It is asked for each request, so that a new value holds at once.
	Secret func(ctx context.Context, sandbox, name string) (string, error)
	// Observe, if set, is told of each decision. It must not block, or call the gateway.
	Observe func(sandbox string, d egress.Decision)
}

// Host makes gateways.
type Host struct {
	Options
	roots    func() *x509.CertPool
	maxFlows int64
	flows    atomic.Int64
}

// NewHost fails if the operator's settings name a file that is of no use.
func NewHost(o Options) (*Host, error) {
	var extra []byte
	if o.Operator.CAFile != "" {
		var err error
		if extra, err = os.ReadFile(o.Operator.CAFile); err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		} else if !x509.NewCertPool().AppendCertsFromPEM(extra) {
			return nil, fmt.Errorf("ca_file: %s has no certificate in PEM", o.Operator.CAFile)
		}
	}
	var descriptors unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors); err != nil {
		return nil, err
	}
	return &Host{
		Options: o, maxFlows: int64(min(descriptors.Cur/2, maxHostFlows)),
		roots: sync.OnceValue(func() *x509.CertPool {
			pool, err := x509.SystemCertPool()
			if err != nil {
				pool = x509.NewCertPool()
			}
			pool.AppendCertsFromPEM(extra)
			return pool
		}),
	}, nil
}

// owns asks the kernel each time, so an address that the host gained a moment ago counts. In doubt it says yes.
func owns(address netip.Addr) bool {
	routes, err := netlink.RouteGet(net.IP(address.AsSlice()))
	for _, noRoute := range []error{unix.ENETUNREACH, unix.EHOSTUNREACH, unix.EACCES, unix.EINVAL, unix.EOPNOTSUPP} {
		if errors.Is(err, noRoute) {
			return false
		}
	}
	return err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST
}
