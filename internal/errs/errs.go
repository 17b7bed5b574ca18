// Package errs classifies errors by the caller's next move.
//
// An *Error's message is written for users and may be shown to them. Any other error is an internal fault, whose
// text belongs in the log.
package errs

import (
	"errors"
	"fmt"
	"slices"
)

// Class says what a caller can do about an error. It is itself an error, as a target for errors.Is.
type Class string

// The classes. Each front door maps them to its own statuses, in one place.
const (
	Invalid      Class = "invalid"      // correct the request
	TooLarge     Class = "too large"    // send less
	Unauthorized Class = "unauthorized" // present another credential
	Forbidden    Class = "forbidden"    // the credential or the guest account may not do this
	NotFound     Class = "not found"
	Conflict     Class = "conflict"     // the object is in the wrong state
	KeyReused    Class = "key reused"   // an idempotency key came with another request
	Precondition Class = "precondition" // the operator must supply something; the message ends with ": " and how
	Exhausted    Class = "exhausted"    // out of room; retry later
	OverQuota    Class = "over quota"   // delete something, or have the quota raised
	RateLimited  Class = "rate limited" // retry in a second
	Unavailable  Class = "unavailable"  // retry soon
	Guest        Class = "guest"        // the sandbox died, or broke the protocol
	Internal     Class = "internal"
)

// Classes lists them.
var Classes = []Class{
	Invalid, TooLarge, Unauthorized, Forbidden, NotFound, Conflict, KeyReused, Precondition, Exhausted, OverQuota, RateLimited,
	Unavailable, Guest, Internal,
}

func (c Class) Error() string { return string(c) }

// BlamesCaller reports whether the request was at fault, and so there is nothing for the operator to look into.
func (c Class) BlamesCaller() bool {
	return !slices.Contains([]Class{Precondition, Exhausted, Unavailable, Guest, Internal}, c)
}

// Detail is one machine-readable fact about an error.
type Detail struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Error is a classified error.
type Error struct {
	Class   Class    `json:"class"`
	Message string   `json:"message"`
	Details []Detail `json:"details,omitempty"`

	cause error
}

// New formats an error of the given class. It wraps a %w operand, as fmt.Errorf does.
func New(class Class, format string, args ...any) *Error {
	formatted := fmt.Errorf(format, args...)
	return &Error{Class: class, Message: formatted.Error(), cause: formatted}
}

// Field reports that one field of a request is wrong. The message starts with the field's name.
func Field(name, format string, args ...any) *Error {
	return New(Invalid, "%s: %w", name, fmt.Errorf(format, args...)).With("field", name)
}

// With returns a copy that has one more detail.
func (e *Error) With(key, value string) *Error {
	extended := *e
	extended.Details = append(slices.Clone(e.Details), Detail{key, value})
	return &extended
}

// Detail returns the value of the detail with that key, or "".
func (e *Error) Detail(key string) string {
	for _, d := range e.Details {
		if d.Key == key {
			return d.Value
		}
	}
	return ""
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.cause }

// Is matches the error's class.
func (e *Error) Is(target error) bool { return target == e.Class }

// From returns the outermost classified error in err's chain, or classifies err as Internal.
func From(err error) *Error {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified
	}
	return &Error{Class: Internal, Message: err.Error(), cause: err}
}
