package apiv1

// Error is the body of a management call that failed.
type Error struct {
	Code      ErrorCode     `json:"code"`
	Message   string        `json:"message"`
	RequestID *string       `json:"request_id"`
	Retryable bool          `json:"retryable"`
	Details   []ErrorDetail `json:"details"`
}

func (e *Error) Error() string { return e.Message }

// Detail returns the value of the detail with that key, such as "field" or "reason", or "".
func (e *Error) Detail(key string) string {
	for _, detail := range e.Details {
		if detail.Key == key {
			return detail.Value
		}
	}
	return ""
}

// ErrorDetail is one fact about an error, for programs.
type ErrorDetail struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// ErrorCode says what a caller can do about an error.
type ErrorCode string

// The codes of management calls.
const (
	CodeInvalidRequest      ErrorCode = "invalid_request"
	CodeUnauthorized        ErrorCode = "unauthorized"
	CodeForbidden           ErrorCode = "forbidden"
	CodeNotFound            ErrorCode = "not_found"
	CodeConflict            ErrorCode = "conflict"
	CodeIdempotencyConflict ErrorCode = "idempotency_conflict"
	CodeFailedPrecondition  ErrorCode = "failed_precondition"
	CodeQuotaExceeded       ErrorCode = "quota_exceeded"
	CodeRateLimited         ErrorCode = "rate_limited"
	CodeInternal            ErrorCode = "internal"
	CodeCapacityUnavailable ErrorCode = "capacity_unavailable"
	CodeServiceUnavailable  ErrorCode = "service_unavailable"
	CodeOperationFailed     ErrorCode = "operation_failed"
)

// Values lists the codes.
func (ErrorCode) Values() []ErrorCode {
	return []ErrorCode{
		CodeInvalidRequest, CodeUnauthorized, CodeForbidden, CodeNotFound, CodeConflict, CodeIdempotencyConflict,
		CodeFailedPrecondition, CodeQuotaExceeded, CodeRateLimited, CodeInternal, CodeCapacityUnavailable,
		CodeServiceUnavailable, CodeOperationFailed,
	}
}

// StreamErrorResponse is the body of a stream that could not be opened.
type StreamErrorResponse struct {
	Error StreamError `json:"error"`
}

// StreamError says why a stream did not open, or did not reach its command's exit.
type StreamError struct {
	Code      string        `json:"code"`
	Message   string        `json:"message"`
	Retryable bool          `json:"retryable"`
	Details   []ErrorDetail `json:"details,omitempty"`
}

// The values of the detail "reason" that a caller is most likely to act on.
const (
	ReasonSandboxNotRunning    = "sandbox_not_running"
	ReasonProgramNotFound      = "program_not_found"
	ReasonProgramNotExecutable = "program_not_executable"
	ReasonTokenExpired         = "token_expired"
)
