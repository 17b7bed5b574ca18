package blob

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	connectTimeout = 5 * time.Second
	// stallTimeout ends a connection on which nothing moves, either way.
	stallTimeout = 20 * time.Second
)

// transport reaches one host. The client would put another in place of some of Amazon's.
type transport struct {
	host string
	next http.RoundTripper
}

func newTransport(host string) transport {
	return transport{host, &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableCompression: true, TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: 8, IdleConnTimeout: stallTimeout / 2,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
	}}
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.EqualFold(r.URL.Hostname(), t.host) {
		return t.next.RoundTrip(r)
	} else if r.Body != nil {
		_ = r.Body.Close()
	}
	return nil, errs.New(errs.Precondition, "the bucket's region is served by %s, and not by %s: give the endpoint and the region that belong together",
		r.URL.Hostname(), t.host).With("reason", "blobs_refused")
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout)) // the read reports a closed connection
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Write(p)
}
