package e2b

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// wording is how an error appears as a status, and as a code of the Connect protocol.
type wording struct {
	status int
	code   string
}

var wordings = map[errs.Class]wording{
	errs.Invalid:      {http.StatusBadRequest, "invalid_argument"},
	errs.TooLarge:     {http.StatusRequestEntityTooLarge, "invalid_argument"},
	errs.Unauthorized: {http.StatusUnauthorized, "unauthenticated"},
	errs.Forbidden:    {http.StatusForbidden, "permission_denied"},
	errs.NotFound:     {http.StatusNotFound, "not_found"},
	errs.Conflict:     {http.StatusConflict, "failed_precondition"},
	errs.KeyReused:    {http.StatusConflict, "failed_precondition"},
	errs.Precondition: {http.StatusBadRequest, "failed_precondition"},
	errs.Exhausted:    {http.StatusServiceUnavailable, "resource_exhausted"},
	errs.OverQuota:    {http.StatusTooManyRequests, "resource_exhausted"},
	errs.RateLimited:  {http.StatusTooManyRequests, "resource_exhausted"},
	errs.Unavailable:  {http.StatusServiceUnavailable, "unavailable"},
	errs.Guest:        {http.StatusInternalServerError, "internal"},
	errs.Internal:     {http.StatusInternalServerError, "internal"},
}

// byReason is for the refusals of a guest that the SDKs tell apart.
var byReason = map[wire.Reason]wording{
	wire.ReasonUnknownUser:   wordings[errs.Unauthorized],
	wire.ReasonBadDirectory:  wordings[errs.Invalid],
	wire.ReasonNotAFile:      wordings[errs.Invalid],
	wire.ReasonProcessExited: wordings[errs.NotFound],
	wire.ReasonPathExists:    {http.StatusConflict, "already_exists"},
	wire.ReasonDiskFull:      {http.StatusInsufficientStorage, "resource_exhausted"},
}

// The SDKs look for these very words.
const (
	sandboxGone = "The sandbox was not found"
	portClosed  = "The sandbox is running but port is not open"
)

// statusError gives an error a more exact status than its class has.
type statusError struct {
	error
	status int
}

func withStatus(status int, err error) error { return statusError{err, status} }

func (e statusError) Unwrap() error { return e.error }

// problem is the body of an error.
type problem struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	// SandboxID and Port say what a request did not reach.
	SandboxID string `json:"sandboxId,omitempty"`
	Port      uint16 `json:"port,omitempty"`
}

func isNotRunning(err error) bool { return errs.From(err).Detail("reason") == "sandbox_not_running" }

func isGone(err error) bool {
	return errors.Is(err, errs.NotFound) && errs.From(err).Detail("resource") == "sandbox"
}

func (c *call) explain(err error) (w wording, message string) {
	failure := front.Explain(c.ctx, c.Log, c.r, c.requestID, err)
	w, message = cmp.Or(byReason[wire.Reason(failure.Detail("reason"))], wordings[failure.Class]), front.Message(failure)
	exact, isExact := errors.AsType[statusError](err)
	switch {
	case isExact:
		w.status = exact.status
	case c.inSandbox && isGone(failure) && c.begun:
		w, message = wording{http.StatusBadGateway, "unavailable"}, sandboxGone+": the sandbox was killed or reached its end of life"
	case c.inSandbox && isGone(failure):
		w, message = wording{http.StatusBadGateway, "unavailable"}, sandboxGone
	case c.inSandbox && isNotRunning(failure):
		w, message = wording{http.StatusBadGateway, "unavailable"}, sandboxGone+" running: it is "+failure.Detail("state")+", and connecting resumes it"
	case c.inSandbox && failure.Detail("reason") == "port_closed":
		w, message = wording{http.StatusBadGateway, "unavailable"}, portClosed
	case !c.inSandbox && failure.Detail("field") == "sandbox_id" && failure.Class == errs.Invalid:
		w, message = wordings[errs.NotFound], sandboxGone
	}
	return w, message
}

// fail breaks the connection off if a reply has begun: that alone is an error to every client.
func (c *call) fail(err error) {
	w, message := c.explain(err)
	switch {
	case c.begun:
		c.Log.Info("a reply was cut short", "request", c.requestID, "code", w.code)
		panic(http.ErrAbortHandler)
	case errors.Is(err, errs.RateLimited), errors.Is(err, errs.Unavailable):
		c.w.Header().Set("Retry-After", "1")
	case errors.Is(err, errs.OverQuota):
		c.w.Header().Set("Should-Retry", "false")
	}
	var body any = problem{Code: w.status, Message: message}
	if to, _ := destinationOf(c.r); w.status == http.StatusBadGateway {
		body = problem{w.status, message, to.sandbox, to.port}
	} else if c.isUnary {
		body = rpcError{w.code, message}
	}
	_ = c.reply(w.status, body)
}
