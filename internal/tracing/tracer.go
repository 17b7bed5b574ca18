package tracing

import (
	"context"
	cryptorand "crypto/rand"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/version"
)

const (
	usualPath = "/v1/traces"
	// maxQueued bounds what a slow collector can cost. Further spans are dropped.
	maxQueued = 8192
	// closeGrace is all that a collector can delay the server's end by.
	closeGrace = 2 * time.Second
)

// Options are the operator's settings. With no Endpoint there is no tracing.
type Options struct {
	Endpoint string
	Headers  map[string]string
	// Sample is the share of new traces that is kept. One that a client began has the client's choice.
	Sample float64
}

// Span is a piece of work that has ended.
type Span struct {
	Context
	Parent [8]byte
	Name   string
	// Request is for one that a client's request is the whole of.
	Request      bool
	Began, Ended time.Time
	// Attributes are strings, integers and booleans. An empty string is left out.
	Attributes []slog.Attr
	Failed     bool
}

// Tracer is safe for concurrent use. One that is nil traces nothing.
type Tracer struct {
	options  Options
	resource []slog.Attr
	client   *http.Client
	log      *slog.Logger

	queue   chan Span
	dropped atomic.Uint64
	// failing is the exporter's alone.
	failing bool

	closing, closed chan struct{}
	abandon         context.CancelFunc
}

// New gives nil without an endpoint. It contacts that only once there are spans.
func New(o Options, log *slog.Logger) (_ *Tracer, err error) {
	if o, err = o.checked(); err != nil || o.Endpoint == "" {
		return nil, err
	}
	hostname, _ := os.Hostname() // without one it is left out
	t := &Tracer{
		options: o, log: log, queue: make(chan Span, maxQueued), closing: make(chan struct{}), closed: make(chan struct{}),
		resource: []slog.Attr{slog.String("service.name", "hutch"), slog.String("service.version", version.String()), slog.String("host.name", hostname)},
		client: &http.Client{
			Transport: http.DefaultTransport.(*http.Transport).Clone(), Timeout: sendTimeout,
			// It would lead to a host that the operator has not named.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	var ctx context.Context
	ctx, t.abandon = context.WithCancel(context.Background())
	go t.export(ctx)
	return t, nil
}

// checked repeats no value in an error, since any may hold a credential.
func (o Options) checked() (Options, error) {
	switch {
	case o.Sample < 0 || o.Sample > 1 || math.IsNaN(o.Sample):
		return o, errs.Field("--trace-sample", "must be from 0 to 1")
	case o.Endpoint == "" && len(o.Headers) > 0:
		return o, errs.Field("--trace-header", "needs --trace-endpoint")
	case o.Endpoint == "":
		return o, nil
	}
	for name, value := range o.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return o, errs.Field("--trace-header", "must be NAME=VALUE, as HTTP allows them")
		}
	}
	address, err := url.Parse(o.Endpoint)
	switch {
	case err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https":
		return o, errs.Field("--trace-endpoint", "must be the address of OTLP over HTTP, such as http://127.0.0.1:4318")
	case address.User != nil || address.RawQuery != "":
		return o, errs.Field("--trace-endpoint", "takes no user and no query: give credentials by --trace-header")
	case strings.Trim(address.Path, "/") == "":
		address.Path = usualPath
	}
	o.Endpoint = address.String()
	return o, nil
}

// Begin returns a span that begins now, below parent unless that is the zero value.
func (t *Tracer) Begin(parent Context) (s Span) {
	if t == nil {
		return s
	}
	s = Span{Context: parent, Parent: parent.SpanID, Began: time.Now()}
	if _, _ = cryptorand.Read(s.SpanID[:]); parent == (Context{}) { // which never fails
		_, _ = cryptorand.Read(s.TraceID[:])
		s.Sampled = rand.Float64() < t.options.Sample
	}
	return s
}

// Record never waits. It takes a span that Begin has given, and does nothing unless that is sampled.
func (t *Tracer) Record(s Span) {
	if !s.Sampled {
		return
	}
	select {
	case t.queue <- s:
	default:
		t.dropped.Add(1)
	}
}

// Dropped counts the spans that had no room, or that the collector did not take.
func (t *Tracer) Dropped() uint64 {
	if t == nil {
		return 0
	}
	return t.dropped.Load()
}

// Close sends what is left, if the collector is quick about it.
func (t *Tracer) Close() {
	if t == nil {
		return
	}
	defer t.abandon()
	defer time.AfterFunc(closeGrace, t.abandon).Stop()
	close(t.closing)
	<-t.closed
	t.client.CloseIdleConnections()
}
