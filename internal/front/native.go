package front

import (
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

var nativeWordings = map[errs.Class]struct {
	status    int
	code      apiv1.ErrorCode
	retryable bool
}{
	errs.Invalid:      {http.StatusBadRequest, apiv1.CodeInvalidRequest, false},
	errs.TooLarge:     {http.StatusRequestEntityTooLarge, apiv1.CodeInvalidRequest, false},
	errs.Unauthorized: {http.StatusUnauthorized, apiv1.CodeUnauthorized, false},
	errs.Forbidden:    {http.StatusForbidden, apiv1.CodeForbidden, false},
	errs.NotFound:     {http.StatusNotFound, apiv1.CodeNotFound, false},
	errs.Conflict:     {http.StatusConflict, apiv1.CodeConflict, false},
	errs.KeyReused:    {http.StatusConflict, apiv1.CodeIdempotencyConflict, false},
	errs.Precondition: {http.StatusPreconditionFailed, apiv1.CodeFailedPrecondition, false},
	errs.Exhausted:    {http.StatusServiceUnavailable, apiv1.CodeCapacityUnavailable, true},
	errs.OverQuota:    {http.StatusTooManyRequests, apiv1.CodeQuotaExceeded, false},
	errs.RateLimited:  {http.StatusTooManyRequests, apiv1.CodeRateLimited, true},
	errs.Unavailable:  {http.StatusServiceUnavailable, apiv1.CodeServiceUnavailable, true},
	errs.Guest:        {http.StatusBadGateway, apiv1.CodeOperationFailed, false},
	errs.Internal:     {http.StatusInternalServerError, apiv1.CodeInternal, true},
}

// NativeError is a failure in the words of the native API, which are the console's too.
func NativeError(failure *errs.Error) (shown *apiv1.Error, status int) {
	w := nativeWordings[failure.Class]
	shown = &apiv1.Error{Code: w.code, Message: Message(failure), Retryable: w.retryable, Details: []apiv1.ErrorDetail{}}
	for _, detail := range failure.Details {
		shown.Details = append(shown.Details, apiv1.ErrorDetail(detail))
	}
	return shown, w.status
}
