package control

import (
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	maxProcessLimit     = 1 << 22 // Linux's own
	maxOutputLimitBytes = 1 << 50
)

// CommandLimits end a command that passes one. Each is optional.
type CommandLimits struct {
	MemoryMiB   *int
	CPUTime     time.Duration
	Processes   *int
	OutputBytes *int
}

func (l CommandLimits) check() error {
	return firstError(
		checkRange("limits.memory_mib", l.MemoryMiB, 1, maxSize.MemoryMiB),
		checkDuration("limits.cpu_time", l.CPUTime),
		checkRange("limits.processes", l.Processes, 1, maxProcessLimit),
		checkRange("limits.output_bytes", l.OutputBytes, 1, maxOutputLimitBytes),
	)
}

func (l CommandLimits) onWire() wire.Limits {
	return wire.Limits{
		MemoryBytes: int64(orZero(l.MemoryMiB)) << 20, CPUTime: l.CPUTime,
		Processes: int64(orZero(l.Processes)), OutputBytes: int64(orZero(l.OutputBytes)),
	}
}

// ExitReason names the limit that a command failed by, if any.
func ExitReason(exit wire.Exit) apiv1.ExitReason {
	if exit.TimedOut {
		return apiv1.ExitReasonTimedOut
	}
	return apiv1.ExitReason(exit.Verdict)
}
