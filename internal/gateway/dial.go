package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/net/proxy"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	dialTimeout         = 30 * time.Second
	maxProxyAnswerBytes = 64 << 10
)

// dial connects to the very address that was judged, and records a failure. The end of the flow resets the connection.
func (f *flow) dial(ctx context.Context, t egress.Target, d egress.Decision) (stream, error) {
	defer f.dialing.Add(-1)
	if limit := f.judge.Load().Limits.PendingDials; int(f.dialing.Add(1)) > limit {
		f.record(d.Deny(egress.OverLimit, fmt.Sprint(limit, " pending dials")))
		return nil, errOverLimit
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	upstream, err := f.host.open(ctx, t, func(conn *net.TCPConn) stream { return f.meter(conn) })
	if err != nil && f.ctx.Err() == nil {
		f.record(failed(d, f.host.explain(t, err)))
	}
	return upstream, err
}

// open connects to a target that has been judged. wrap is given the connection to the next hop.
func (h *Host) open(ctx context.Context, t egress.Target, wrap func(*net.TCPConn) stream) (stream, error) {
	host := t.Address.String()
	if !t.Address.IsValid() {
		host = t.Resolved[0]
	}
	destination := net.JoinHostPort(host, strconv.Itoa(int(t.Port)))
	nextHop := destination
	if h.proxies(t) {
		nextHop = h.Operator.Proxy.Host
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", nextHop)
	if err != nil {
		return nil, err
	}
	wrapped := wrap(conn.(*net.TCPConn))
	if !h.proxies(t) {
		return wrapped, nil
	}
	stop := context.AfterFunc(ctx, func() { _ = wrapped.Close() })
	upstream, err := h.tunnel(ctx, wrapped, destination)
	if !stop() || err != nil {
		return nil, errors.Join(ctx.Err(), err, wrapped.Close())
	}
	return upstream, nil
}

func (h *Host) explain(t egress.Target, failure error) string {
	if h.proxies(t) {
		return "the operator's proxy: " + rootCause(failure)
	}
	return rootCause(failure)
}

func (h *Host) proxies(t egress.Target) bool {
	return h.Operator.Proxy != nil && !t.OwnAddress && !h.Operator.Direct.Match(t) || !t.Address.IsValid()
}

// rootCause leaves out the host's addresses, and ports that would make each failure an event of its own.
func rootCause(err error) string {
	for {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			err = joined.Unwrap()[0]
		} else if inner := errors.Unwrap(err); inner != nil {
			err = inner
		} else {
			return err.Error()
		}
	}
}

// tunnel asks the operator's proxy, at the other end of conn, for a connection.
func (h *Host) tunnel(ctx context.Context, conn stream, destination string) (stream, error) {
	via := h.Operator.Proxy
	password, _ := via.User.Password()
	switch via.Scheme {
	case "socks5":
		var login *proxy.Auth
		if via.User != nil {
			login = &proxy.Auth{User: via.User.Username(), Password: password}
		}
		socks, err := proxy.SOCKS5("tcp", via.Host, login, dialed{conn})
		if err == nil {
			_, err = socks.(proxy.ContextDialer).DialContext(ctx, "tcp", destination)
		}
		return conn, err
	case "https":
		conn = tls.Client(conn, &tls.Config{ServerName: via.Hostname(), RootCAs: h.roots()})
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: destination}, Host: destination, Header: http.Header{}}
	if via.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	answers := bufio.NewReader(io.LimitReader(conn, maxProxyAnswerBytes))
	answer, err := http.ReadResponse(answers, request) //nolint:bodyclose // its body is the tunnel
	if err != nil {
		return nil, err
	} else if answer.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	}
	early, _ := answers.Peek(answers.Buffered())
	return &replayed{stream: conn, unread: early}, nil
}

// dialed is a proxy.Dialer whose work is done.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(string, string) (net.Conn, error) { return d.conn, nil }
