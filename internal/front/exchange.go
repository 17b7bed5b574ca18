package front

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/tracing"
)

const (
	// unrouted is the operation of a request that no route took.
	unrouted = "unrouted"
	// statusClientLeft is never sent. It keeps an impatient client from looking like a fault of the server's.
	statusClientLeft = 499
)

// exchange is a request under way, and the writer of its reply.
type exchange struct {
	http.ResponseWriter
	id    string
	began time.Time
	span  tracing.Span

	// mu is for streams, which have goroutines of their own.
	mu sync.Mutex
	facts
}

// facts are what has been learned of a request. None of them is text that its client chose.
type facts struct {
	door, operation         string
	project, actor, sandbox string
	status                  int
	answered                time.Duration
	relayed                 bool
	failure                 *errs.Error
}

type exchangeKey struct{}

// exchangeOf gives nil for a request that no Observer watches.
func exchangeOf(ctx context.Context) *exchange {
	e, _ := ctx.Value(exchangeKey{}).(*exchange)
	return e
}

func (e *exchange) note(change func(*facts)) {
	if e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		change(&e.facts)
	}
}

func (e *exchange) known() (known facts) {
	e.note(func(f *facts) { known = *f })
	return known
}

// SetDoor takes a request from its listener's usual door. The name becomes a metric's label, and so must be a constant.
func SetDoor(r *http.Request, door string) {
	exchangeOf(r.Context()).note(func(f *facts) { f.door = door })
}

// SetOperation names what a request asks for. That must be a constant too.
func SetOperation(r *http.Request, operation string) {
	exchangeOf(r.Context()).note(func(f *facts) { f.operation = operation })
}

// SetPassedOn is for a request that another replica has answered, and so has counted.
func SetPassedOn(r *http.Request) {
	exchangeOf(r.Context()).note(func(f *facts) { f.door, f.relayed, f.failure = "relay", true, nil })
}

// SetCaller is for a door that does not ask control who the caller is. Both are IDs.
func SetCaller(r *http.Request, project, actor string) {
	exchangeOf(r.Context()).note(func(f *facts) { f.project, f.actor = project, actor })
}

// Lineage gives the headers that make another request a part of this one, in logs and in traces.
func Lineage(r *http.Request) http.Header {
	header := http.Header{requestIDHeader: {RequestID(r)}}
	if e := exchangeOf(r.Context()); e != nil && e.span.Context != (tracing.Context{}) {
		header.Set(tracing.Header, e.span.String())
	}
	return header
}

// answer notes the first status that is final.
func (e *exchange) answer(status int) {
	e.note(func(f *facts) {
		if f.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
			f.status, f.answered = status, time.Since(e.began)
		}
	})
}

func (e *exchange) WriteHeader(status int) {
	e.answer(status)
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(p []byte) (int, error) {
	e.answer(http.StatusOK)
	return e.ResponseWriter.Write(p)
}

// FlushError is what an http.ResponseController calls.
func (e *exchange) FlushError() error {
	e.answer(http.StatusOK)
	return http.NewResponseController(e.ResponseWriter).Flush()
}

func (e *exchange) Flush() { _ = e.FlushError() } // the next write fails too

func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(e.ResponseWriter).Hijack()
	if err == nil {
		e.answer(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }
