// Package front holds what the HTTP front doors share: naming, logging, counting and tracing a request, reading and writing
// bodies within limits, and relaying to a guest's port.
package front

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"regexp"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const requestIDHeader, maxRequestIDBytes = "X-Request-Id", 128

// requestIDPattern has no count, which would take a fifth of a millisecond to compile at each start of the CLI.
var requestIDPattern = regexp.MustCompile(`^[A-Za-z0-9._:-]+$`)

// RequestID returns the client's own, if that is fit for a log, or else a new one.
func RequestID(r *http.Request) string {
	if e := exchangeOf(r.Context()); e != nil {
		return e.id
	}
	for _, header := range []string{requestIDHeader, "X-Correlation-Id"} {
		if id := r.Header.Get(header); len(id) <= maxRequestIDBytes && requestIDPattern.MatchString(id) {
			return id
		}
	}
	return "req_" + uuid.NewString()
}

// WithOrigin tells control what to know a request by, and adds its address and its span.
func WithOrigin(r *http.Request, origin control.Origin) context.Context {
	address, _ := netip.ParseAddrPort(r.RemoteAddr) // the local socket has none
	origin.Address = address.Addr()
	if e := exchangeOf(r.Context()); e != nil {
		origin.Traceparent = e.span.String()
		origin.Identified = func(s control.Subject) {
			e.note(func(f *facts) { f.project, f.actor, f.sandbox = s.Project, s.Actor, s.Sandbox })
		}
	}
	return control.WithOrigin(r.Context(), origin)
}

// IsLoopback reports whether a URL's host, without its port, is this machine's. It looks no name up.
func IsLoopback(host string) bool {
	address, _ := netip.ParseAddr(host) // the zero address is not loopback
	return address.IsLoopback() || host == "localhost"
}

// Explain classifies the failure of a call that was made under ctx, and logs an internal one.
func Explain(ctx context.Context, log *slog.Logger, r *http.Request, requestID string, err error) *errs.Error {
	// What fails after a token has ended does so for that reason, whatever it says.
	if cause := context.Cause(ctx); errors.Is(cause, errs.Unauthorized) || errors.Is(cause, errs.Forbidden) {
		err = cause
	} else if errors.Is(err, context.Canceled) {
		err = errs.New(errs.Unavailable, "the request was cut short")
	}
	failure, e := errs.From(err), exchangeOf(r.Context())
	if failure.Class == errs.Unavailable && errors.Is(context.Cause(r.Context()), context.Canceled) {
		e.answer(statusClientLeft)
	} else if e.note(func(f *facts) { f.failure = failure }); failure.Class == errs.Internal {
		log.Error("a request failed", "request", requestID, "operation", e.known().operation, "error", err)
	}
	return failure
}

// Message keeps an internal fault's text, which may name the host's files, from the caller.
func Message(failure *errs.Error) string {
	if failure.Class == errs.Internal {
		return "hutch failed inside: the server's log says why"
	}
	return failure.Message
}
