// Package relay passes a request on to the replica that acts for its project.
//
// Only control can tell which that is, from the request's credential. So the request goes to its front door as always, which asks
// control before it reads the body or answers. If control diverts it, the door's answer is dropped, and the steward's is given.
package relay

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/steward"
)

const (
	envelopeHeader = "Hutch-Relay"
	dialTimeout    = 2 * time.Second
	// idleTimeout is below that of a replica's listener, which would otherwise close a connection as it is used again.
	idleTimeout        = time.Minute
	maxIdleConnections = 256
	maxTries           = 3
)

// Door says where a request came in, in words that each replica understands. The JSON is between neighbouring releases.
type Door struct {
	Name string `json:"name"`
	// Base is the origin that a console or previews are served at.
	Base string `json:"base,omitempty"`
}

type envelope struct {
	Door   Door     `json:"door"`
	Client string   `json:"client"`
	TLS    bool     `json:"tls,omitempty"`
	Via    []string `json:"via"`
}

type (
	viaKey  struct{}
	sentKey struct{}
)

var errSentOnce = errors.New("the connection broke, and the request may have been carried out")

// refuseSecondSending is asked before each attempt. The transport would otherwise repeat a GET whose connection broke.
func refuseSecondSending(r *http.Request) (noProxy *url.URL, err error) {
	if r.Context().Value(sentKey{}).(*atomic.Bool).Load() {
		err = errSentOnce
	}
	return nil, err
}

// Relay is safe for concurrent use.
type Relay struct {
	replica   *steward.Replica
	transport *http.Transport
}

// New takes the replica's configuration for dialling the others.
func New(replica *steward.Replica, config *tls.Config) *Relay {
	return &Relay{replica, &http.Transport{
		DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSClientConfig: config, TLSHandshakeTimeout: dialTimeout,
		Proxy: refuseSecondSending, DisableCompression: true, MaxIdleConnsPerHost: maxIdleConnections, IdleConnTimeout: idleTimeout, ExpectContinueTimeout: time.Second,
	}}
}

// Receive serves the requests that other replicas pass on, each as if it had come in at that door here. The caller has checked the
// peer's certificate.
func Receive(handlerOf func(Door) http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var e envelope
		if err := json.Unmarshal([]byte(r.Header.Get(envelopeHeader)), &e); err != nil {
			http.Error(w, "the request has no envelope", http.StatusBadRequest)
			return
		}
		r = r.WithContext(context.WithValue(r.Context(), viaKey{}, e.Via))
		r.Header.Del(envelopeHeader)
		if r.RemoteAddr = e.Client; !e.TLS {
			r.TLS = nil
		}
		handlerOf(e.Door).ServeHTTP(w, r)
	})
}

// Around lets control divert the requests of a door.
func (relay *Relay) Around(door Door, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		via, _ := r.Context().Value(viaKey{}).([]string)
		before := w.Header().Clone()
		for try := 1; ; try++ {
			d := &steward.Detour{Via: via, Closed: try > maxTries}
			next.ServeHTTP(&divertible{w, d}, r.Clone(steward.WithDetour(r.Context(), d)))
			to := d.To.Load()
			if to == nil {
				return
			}
			clear(w.Header())
			unsent, err := relay.pass(w, r, to, envelope{door, r.RemoteAddr, r.TLS != nil, append(slices.Clone(via), relay.replica.ID())})
			if err == nil {
				return
			}
			// Nothing listens where a replica that has been killed was.
			gone := to.Life.Err() != nil || errors.Is(err, syscall.ECONNREFUSED) && relay.replica.Evict(r.Context(), to.ID, "it refuses connections")
			if !unsent || !gone {
				try = maxTries
			}
			clear(w.Header())
			maps.Copy(w.Header(), before)
		}
	})
}

// pass fails only if it has answered nothing.
func (relay *Relay) pass(w http.ResponseWriter, r *http.Request, to *steward.Peer, e envelope) (unsent bool, failure error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(to.Life, cancel)()
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	sent := new(atomic.Bool)
	ctx = httptrace.WithClientTrace(context.WithValue(ctx, sentKey{}, sent), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { sent.Store(true) }})
	proxy := &httputil.ReverseProxy{
		Transport: relay.transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		ModifyResponse: func(*http.Response) error { front.SetPassedOn(r); return nil },
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "https", to.Address, p.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, given := p.In.Header[name]; given {
					p.Out.Header[name] = values
				}
			}
			text, _ := json.Marshal(e) // plain data
			p.Out.Header.Set(envelopeHeader, string(text))
		},
	}
	out := r.WithContext(ctx)
	out.Body = io.NopCloser(r.Body) // it outlasts a try that never read it
	proxy.ServeHTTP(w, out)
	return !sent.Load(), failure
}

// divertible drops the answer to a request that has been diverted.
type divertible struct {
	http.ResponseWriter
	detour *steward.Detour
}

func (w *divertible) WriteHeader(status int) {
	if w.detour.To.Load() == nil {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *divertible) Write(p []byte) (int, error) {
	if w.detour.To.Load() != nil {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

// FlushError is what an http.ResponseController calls.
func (w *divertible) FlushError() error {
	if w.detour.To.Load() != nil {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *divertible) Flush() { _ = w.FlushError() } // the next write fails too

func (w *divertible) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *divertible) Unwrap() http.ResponseWriter { return w.ResponseWriter }
