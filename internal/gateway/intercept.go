package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

// intercept greets the upstream first, and then offers the guest the version of HTTP that was agreed there. An upstream that
// cannot prove its name gets nothing, and the guest is told why in a 502.
func (f *flow) intercept(o opening, t egress.Target) {
	p, agreed := f.newWebProxy(o.conn, t), "http/1.1"
	offered := slices.DeleteFunc(slices.Clone(o.protocols), func(name string) bool { return name != "h2" && name != "http/1.1" })
	upstream, err := p.greet(f.ctx, o.upstream, offered)
	if p.fault = err; err == nil && upstream.ConnectionState().NegotiatedProtocol == "h2" || err != nil && slices.Equal(offered, []string{"h2"}) {
		agreed = "h2"
	}
	p.transport.Protocols.SetHTTP1(true)
	p.transport.Protocols.SetHTTP2(agreed == "h2")
	p.transport.DialTLSContext = firstThen(upstream, func(ctx context.Context) (net.Conn, error) {
		conn, err := p.redial(ctx)
		if err != nil {
			return nil, err
		}
		return p.greet(ctx, conn, []string{agreed})
	})
	certificate, err := f.host.Authority.Issue(t.Name)
	guest := tls.Server(o.guest, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{agreed}, SessionTicketsDisabled: true})
	if err == nil {
		err = handshake(f.ctx, guest)
	}
	if err != nil {
		f.record(failed(t.Decision(), "TLS with the gateway, whose authority the program has to trust: "+rootCause(err)))
		return
	}
	p.serve(guest)
}

func (p *webProxy) greet(ctx context.Context, conn net.Conn, protocols []string) (*tls.Conn, error) {
	secured := tls.Client(conn, &tls.Config{ServerName: p.target.Name, RootCAs: p.host.roots(), NextProtos: protocols})
	if err := handshake(ctx, secured); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return secured, nil
}

func handshake(ctx context.Context, conn *tls.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return conn.HandshakeContext(ctx)
}
