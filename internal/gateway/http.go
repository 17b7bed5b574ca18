package gateway

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	maxHeaderBytes = 64 << 10
	maxStreams     = 32
	// streamWindowBytes bounds what an HTTP/2 server may send ahead of a guest that does not read.
	streamWindowBytes = 1 << 20
	// unusedLife is less than servers wait for a first request. Until that, nothing reads the connection to see it closed.
	unusedLife = 2 * time.Second
)

// If a path has one of these, package url spells all of it anew, and so turns %2F into a slash.
var unescapedInPath = regexp.MustCompile(`[^\w%/.~!$&'()*+,;=:@\[\]-]+`)

// A guest could fill the server's log with the faults of its own requests.
var unlogged = log.New(io.Discard, "", 0)

// webProxy serves one connection of the guest's, over one connection upstream. Each request is written anew, so the upstream
// cannot read another Host from it than the one that was judged.
type webProxy struct {
	*flow
	guest     *guestConn
	target    egress.Target
	transport *http.Transport
	// fault is why no request can be sent.
	fault error
}

func (f *flow) newWebProxy(guest *guestConn, t egress.Target) *webProxy {
	return &webProxy{flow: f, guest: guest, target: t, transport: &http.Transport{
		Protocols: &http.Protocols{}, MaxConnsPerHost: 1, DisableCompression: true,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes, ExpectContinueTimeout: time.Second,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindowBytes, StrictMaxConcurrentRequests: true},
	}}
}

// firstThen is a dialer that gives a connection that is open already, and dials only if the upstream has closed that, or may have.
func firstThen(first net.Conn, again func(context.Context) (net.Conn, error)) func(context.Context, string, string) (net.Conn, error) {
	var taken atomic.Bool
	opened := time.Now()
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		if taken.Swap(true) {
			return again(ctx)
		} else if time.Since(opened) > unusedLife {
			_ = first.Close() // nothing was asked on it
			return again(ctx)
		}
		return first, nil
	}
}

func (p *webProxy) redial(ctx context.Context) (net.Conn, error) {
	return p.dial(ctx, p.target, p.target.Decision())
}

func (f *flow) proxyHTTP(o opening, t egress.Target) {
	p := f.newWebProxy(o.conn, t)
	p.transport.Protocols.SetHTTP1(!o.http2)
	p.transport.Protocols.SetUnencryptedHTTP2(o.http2)
	p.transport.DialContext = firstThen(o.upstream, p.redial)
	p.serve(o.guest)
}

// serve returns once the connection is closed, and every request has ended.
func (p *webProxy) serve(guest net.Conn) {
	defer p.transport.CloseIdleConnections()
	var serving sync.RWMutex
	defer serving.Lock()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if serving.TryRLock() {
				defer serving.RUnlock()
				p.ServeHTTP(w, r)
			}
		}),
		Protocols: &http.Protocols{}, MaxHeaderBytes: maxHeaderBytes, DisableGeneralOptionsHandler: true,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: relayBytes},
		BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: unlogged,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(&oneConnection{guest, guest.LocalAddr(), p.guest.closed}) // it ends with the listener's error
}

func (p *webProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t, spoken := p.target.Naming(egress.CleanName((&url.URL{Host: r.Host}).Hostname())), speaksHTTP
	if r.TLS != nil {
		spoken = speaksTLS
	}
	d, _ := p.decide(t, spoken)
	if r.Method == http.MethodConnect && d.Outcome != egress.Denied && p.judge.Load().MindsNames(t) {
		d = d.Deny(egress.Unsupported, "CONNECT under a policy that has to see names")
	}
	if !p.record(d) {
		w.Header().Set("X-Hutch-Denied", string(d.Reason))
		refuse(w, http.StatusForbidden, d.Message())
		return
	} else if r.TLS != nil && t.Name != p.target.Name {
		refuse(w, http.StatusMisdirectedRequest, "this connection is to "+p.target.Name)
		return
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
	waiting := r.Context()
	forwarder := &httputil.ReverseProxy{
		Rewrite: p.rewrite, Transport: p.transport, FlushInterval: -1, ErrorLog: unlogged,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			failure := failed(d, rootCause(err))
			if waiting.Err() == nil {
				p.record(failure)
			}
			refuse(w, http.StatusBadGateway, failure.Message())
		},
	}
	if r.ProtoMajor == 1 {
		e, ctx, end := p.newExchange(r.Context())
		defer end()
		forwarder.Transport, r = e, r.WithContext(ctx)
	}
	if rules := p.judge.Load().Policy.RulesFor(t); r.TLS != nil && len(rules) > 0 {
		forwarder.Transport = &injector{p.flow, forwarder.Transport, rules, d}
	}
	if p.fault != nil {
		forwarder.ErrorHandler(w, r, p.fault)
		return
	}
	whole := false
	defer func() {
		// ReverseProxy panics if an answer breaks off. In HTTP/1.0, closing the connection would then say that it is whole.
		if !whole && !r.ProtoAtLeast(1, 1) {
			p.cut()
		}
	}()
	forwarder.ServeHTTP(w, r)
	whole = true
}

// rewrite undoes what ReverseProxy does to protect a backend, since this proxy is not to be noticed.
func (p *webProxy) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "upstream", r.In.URL.RawQuery
	r.Out.URL.RawPath = unescapedInPath.ReplaceAllStringFunc(r.In.URL.RawPath, url.PathEscape)
	if r.In.TLS != nil {
		r.Out.URL.Scheme = "https"
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, given := r.In.Header[name]; given {
			r.Out.Header[name] = values
		}
	}
	// After an upgrade to h2c, requests could name any host unseen.
	if !strings.EqualFold(r.Out.Header.Get("Upgrade"), "websocket") {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Connection", "close")
	w.WriteHeader(status)
	fmt.Fprintln(w, "hutch:", message)
}

// oneConnection is a listener that lasts as long as its connection.
type oneConnection struct {
	conn    net.Conn
	address net.Addr
	closed  <-chan struct{}
}

func (l *oneConnection) Accept() (conn net.Conn, _ error) {
	if conn, l.conn = l.conn, nil; conn != nil {
		return conn, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

func (l *oneConnection) Addr() net.Addr { return l.address }
func (*oneConnection) Close() error     { return nil }
