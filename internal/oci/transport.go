package oci

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"
)

const (
	dialTimeout = 15 * time.Second
	// stallTimeout ends a download that makes no progress. A slow one may take as long as it needs.
	stallTimeout = time.Minute
)

// registryTransport speaks plain HTTP only to this host and to those that the operator lists. The library alone would
// fall back to it, credentials and all, for any private address.
type registryTransport struct {
	*http.Transport
	insecure []string
}

func newTransport(insecure []string) registryTransport {
	return registryTransport{insecure: insecure, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSHandshakeTimeout: dialTimeout, DisableCompression: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatientConn{conn}, nil
		},
	}}
}

func (t registryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme == "http" && !t.allowsHTTP(r.URL.Host) {
		return nil, fmt.Errorf("plain HTTP needs a server started with --insecure-registry %s", r.URL.Host)
	}
	return t.Transport.RoundTrip(r)
}

func (t registryTransport) allowsHTTP(address string) bool {
	host := (&url.URL{Host: address}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback() || slices.Contains(t.insecure, address)
}

type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Write gives the answer its full time, though the read of an idle connection began long ago.
func (c impatientConn) Write(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
