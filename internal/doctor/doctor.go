// Package doctor checks what hutch needs of a host. Each check stands alone, and each problem comes with its fix.
package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Status is how bad a finding is.
type Status string

// The statuses. hutch works with warnings, and not with failures.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failure Status = "failure"
)

// Finding is the result of one check.
type Finding struct {
	// Check is a stable code, and has an entry in docs/troubleshooting.md.
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Summary string `json:"summary"`
	Fix     string `json:"fix,omitempty"`
}

func (f Finding) String() string {
	if f.Fix == "" {
		return f.Check + ": " + f.Summary
	}
	return f.Check + ": " + f.Summary + ". Fix: " + f.Fix
}

// StopsSetup reports whether this is a failure that `hutch setup` cannot work with. The others concern only guests.
func (f Finding) StopsSetup() bool {
	return f.Status == Failure && !slices.Contains([]string{"tun", "mkfs", "cgroups", "jail"}, f.Check)
}

// Verdict returns an error that names every failure, or nil.
func Verdict(findings []Finding) error {
	var failures strings.Builder
	for _, finding := range findings {
		if finding.Status == Failure {
			fmt.Fprintf(&failures, "\n  %s", finding)
		}
	}
	if failures.Len() == 0 {
		return nil
	}
	return errs.New(errs.Precondition, "this host is not ready:%s", &failures)
}

func fine(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: OK, Summary: fmt.Sprintf(format, args...)}
}

// problem reads the message of an errs.Precondition, whose last colon comes before the fix.
func problem(check string, status Status, message string) Finding {
	at := strings.LastIndex(message, ": ")
	if at < 0 {
		return Finding{Check: check, Status: status, Summary: message}
	}
	return Finding{Check: check, Status: status, Summary: message[:at], Fix: message[at+2:]}
}

// required is a finding about something that hutch cannot do without.
func required(check string, err error, format string, args ...any) Finding {
	if err != nil {
		return problem(check, Failure, err.Error())
	}
	return fine(check, format, args...)
}
