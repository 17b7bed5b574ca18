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

// wording is how a class of error appears to a management call, to a stream that is being opened, and in an event.
type wording struct {
	status                int
	code                  apiv1.ErrorCode
	streamCode, eventCode string
	retryable             bool
}

var wordings = map[errs.Class]wording{
	errs.Invalid:      {http.StatusBadRequest, apiv1.CodeInvalidRequest, "invalid_request", "backend_stream_error", false},
	errs.TooLarge:     {http.StatusRequestEntityTooLarge, apiv1.CodeInvalidRequest, "invalid_request", "backend_stream_error", false},
	errs.Unauthorized: {http.StatusUnauthorized, apiv1.CodeUnauthorized, "unauthorized", "unauthenticated", false},
	errs.Forbidden:    {http.StatusForbidden, apiv1.CodeForbidden, "forbidden", "forbidden", false},
	errs.NotFound:     {http.StatusNotFound, apiv1.CodeNotFound, "not_found", "session_not_found", false},
	errs.Conflict:     {http.StatusConflict, apiv1.CodeConflict, "conflict", "backend_stream_error", false},
	errs.KeyReused:    {http.StatusConflict, apiv1.CodeIdempotencyConflict, "conflict", "backend_stream_error", false},
	errs.Precondition: {http.StatusPreconditionFailed, apiv1.CodeFailedPrecondition, "stream_unavailable", "backend_stream_error", false},
	errs.Exhausted:    {http.StatusServiceUnavailable, apiv1.CodeCapacityUnavailable, "service_unavailable", "session_not_ready", true},
	errs.OverQuota:    {http.StatusTooManyRequests, apiv1.CodeQuotaExceeded, "rate_limited", "backend_stream_error", false},
	errs.RateLimited:  {http.StatusTooManyRequests, apiv1.CodeRateLimited, "rate_limited", "session_not_ready", true},
	errs.Unavailable:  {http.StatusServiceUnavailable, apiv1.CodeServiceUnavailable, "service_unavailable", "session_not_ready", true},
	errs.Guest:        {http.StatusBadGateway, apiv1.CodeOperationFailed, "upstream_error", "backend_stream_error", false},
	errs.Internal:     {http.StatusInternalServerError, apiv1.CodeInternal, "internal", "internal", true},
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
	w := wordings[failure.Class]
	shown := &apiv1.Error{Code: w.code, Message: front.Message(failure), Retryable: w.retryable, Details: []apiv1.ErrorDetail{}}
	for _, detail := range failure.Details {
		shown.Details = append(shown.Details, apiv1.ErrorDetail(detail))
	}
	return shown, w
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
	case w.code == apiv1.CodeRateLimited:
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
