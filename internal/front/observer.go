package front

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/metrics"
	"github.com/hutch-sandbox/hutch/internal/tracing"
)

// No rate limit holds a stranger's requests back, or those over a limit, so only this many of them are logged above debug.
const floodLinesPerSecond, floodLinesAtOnce = 10, 100

var knownMethods = []string{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
}

// Observer logs, counts and traces requests. It takes no path, query or body, any of which may hold a credential.
type Observer struct {
	log     *slog.Logger
	metrics *metrics.Metrics
	tracer  *tracing.Tracer
	flood   *rate.Limiter
}

// NewObserver takes nil for no metrics, or no traces.
func NewObserver(log *slog.Logger, m *metrics.Metrics, tracer *tracing.Tracer) *Observer {
	return &Observer{log, m, tracer, rate.NewLimiter(floodLinesPerSecond, floodLinesAtOnce)}
}

// Watch counts next's requests as that door's, unless they are given to another.
func (o *Observer) Watch(door string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e := &exchange{ResponseWriter: w, id: RequestID(r), began: time.Now(), facts: facts{door: door, operation: unrouted}}
		if o.tracer != nil {
			e.span = o.tracer.Begin(tracing.Parse(r.Header.Get(tracing.Header)))
		}
		method, whole := "_OTHER", false
		if slices.Contains(knownMethods, r.Method) {
			method = r.Method
		}
		w.Header().Set(requestIDHeader, e.id)
		o.metrics.BeginRequest()
		defer func() { o.conclude(e, method, whole) }() // also in a panic, which is how a reply is broken off
		next.ServeHTTP(e, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, e)))
		e.answer(http.StatusOK)
		whole = true
	})
}

func (o *Observer) conclude(e *exchange, method string, whole bool) {
	e.answer(http.StatusInternalServerError)
	f := e.known()
	f.relayed = f.relayed && f.failure == nil
	o.metrics.EndRequest(metrics.Request{
		Door: f.door, Operation: f.operation, Status: f.status, Relayed: f.relayed, Answered: f.answered, Failure: f.failure,
	})
	var class string
	if f.failure != nil {
		class = metrics.ClassName(f.failure.Class)
	} else if !whole {
		class = "broken_off"
	}
	failed := !f.relayed && (class != "" || f.status >= http.StatusBadRequest)
	// Health checks would be most of the traces of a quiet server.
	traced := e.span.Sampled && (f.project != "" || failed)
	if traced {
		o.trace(e, f, method, class)
	}
	level := slog.LevelInfo
	if !failed && (f.relayed || method == http.MethodGet || method == http.MethodHead) ||
		(f.project == "" || f.failure != nil && f.failure.Class == errs.RateLimited) && !o.flood.Allow() {
		level = slog.LevelDebug
	}
	if !o.log.Enabled(context.Background(), level) {
		return
	}
	line := []slog.Attr{
		slog.String("request", e.id), slog.String("door", f.door), slog.String("operation", f.operation), slog.Int("status", f.status),
		slog.Duration("took", time.Since(e.began).Round(time.Microsecond)),
		slog.String("project", f.project), slog.String("actor", f.actor), slog.String("sandbox", f.sandbox), slog.String("class", class),
	}
	if traced {
		line = append(line, slog.String("trace", e.span.Trace()))
	}
	o.log.LogAttrs(context.Background(), level, "a request ended", slices.DeleteFunc(line, isEmpty)...)
}

func isEmpty(a slog.Attr) bool { return a.Value.Kind() == slog.KindString && a.Value.String() == "" }

func (o *Observer) trace(e *exchange, f facts, method, class string) {
	span := e.span
	span.Name, span.Request, span.Ended = f.door+" "+f.operation, true, time.Now()
	span.Failed = !f.relayed && f.status >= http.StatusInternalServerError || f.failure != nil && !f.failure.Class.BlamesCaller()
	span.Attributes = []slog.Attr{
		slog.String("http.request.method", method), slog.Int("http.response.status_code", f.status), slog.String("error.type", class),
		slog.String("hutch.request_id", e.id), slog.String("hutch.project", f.project), slog.String("hutch.sandbox_id", f.sandbox),
	}
	o.tracer.Record(span)
}
