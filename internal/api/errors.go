package api

import (
	"errors"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

const (
	retryAfterSeconds = "2"
	// Every limit allows at least one request a second.
	rateRetryAfterSeconds = "1"
)

// wording is how an error appears beyond its body: as a status, to a stream that is being opened, and in an event.
type wording struct {
	status                int
	streamCode, eventCode string
}

var streamCodes = map[errs.Class]struct{ atOpening, inEvent string }{
	errs.Invalid:      {"invalid_request", "backend_stream_error"},
	errs.TooLarge:     {"invalid_request", "backend_stream_error"},
	errs.Unauthorized: {"unauthorized", "unauthenticated"},
	errs.Forbidden:    {"forbidden", "forbidden"},
	errs.NotFound:     {"not_found", "session_not_found"},
	errs.Conflict:     {"conflict", "backend_stream_error"},
	errs.KeyReused:    {"conflict", "backend_stream_error"},
	errs.Precondition: {"stream_unavailable", "backend_stream_error"},
	errs.Exhausted:    {"service_unavailable", "session_not_ready"},
	errs.OverQuota:    {"rate_limited", "backend_stream_error"},
	errs.RateLimited:  {"rate_limited", "session_not_ready"},
	errs.Unavailable:  {"service_unavailable", "session_not_ready"},
	errs.Guest:        {"upstream_error", "backend_stream_error"},
	errs.Internal:     {"internal", "internal"},
}

// statusError gives an error a more exact status than its class has.
type statusError struct {
	error
	status int
}

func withStatus(status int, err error) error { return statusError{err, status} }

func (e statusError) Unwrap() error { return e.error }

// eventCodeError does the same for the code of an error event.
type eventCodeError struct {
	error
	code string
}

func withEventCode(code string, err error) error { return eventCodeError{err, code} }

func (e eventCodeError) Unwrap() error { return e.error }

func present(failure *errs.Error) (*apiv1.Error, wording) {
	shown, status := front.NativeError(failure)
	codes := streamCodes[failure.Class]
	return shown, wording{status, codes.atOpening, codes.inEvent}
}

func (c *call) explain(err error) (*apiv1.Error, wording) {
	return present(front.Explain(c.ctx, c.Log, c.r, c.requestID, err))
}

func (c *call) fail(err error) {
	shown, w := c.explain(err)
	if exact, ok := errors.AsType[statusError](err); ok {
		w.status = exact.status
	}
	switch {
	case shown.Code == apiv1.CodeRateLimited:
		c.w.Header().Set("Retry-After", rateRetryAfterSeconds)
	case w.status == http.StatusUnauthorized:
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	case w.status == http.StatusServiceUnavailable:
		c.w.Header().Set("Retry-After", retryAfterSeconds)
	}
	if c.plane == Streams {
		c.reply(w.status, apiv1.StreamErrorResponse{Error: *streamError(shown, w.streamCode)})
		return
	}
	shown.RequestID = &c.requestID
	c.reply(w.status, shown)
}

func streamError(shown *apiv1.Error, code string) *apiv1.StreamError {
	return &apiv1.StreamError{Code: code, Message: shown.Message, Retryable: shown.Retryable, Details: shown.Details}
}
