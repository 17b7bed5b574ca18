package runtime

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	// LimitsFile is missing from the folder of a machine that has none.
	LimitsFile = "limits.json"

	// OverheadMiB is for a runtime's own memory. On gVisor it is also for what a command takes before the agent ends it.
	OverheadMiB = 192
	// TranslationCacheMiB is what an emulator needs on top of that.
	TranslationCacheMiB = 256
)

// Below the least, a guest would seem dead. The most is what every runtime's limiter can count.
var (
	leastLimits = Limits{MilliCPU: 100, DiskBytesPerSecond: 1 << 20, DiskOpsPerSecond: 20}
	mostLimits  = Limits{MilliCPU: 1_000_000, DiskBytesPerSecond: 1 << 40, DiskOpsPerSecond: 1 << 30}
)

// Limits slow a machine down. Unlike its Size, they are no part of a snapshot. Each that is 0 is off.
type Limits struct {
	// MilliCPU is in thousandths of a core, for the guest and its runtime together.
	MilliCPU int64 `json:"milli_cpu,omitempty"`
	// These count reads and writes together.
	DiskBytesPerSecond int64 `json:"disk_bytes_per_second,omitempty"`
	DiskOpsPerSecond   int64 `json:"disk_ops_per_second,omitempty"`
}

// Check refuses limits that are out of range, or that a runtime of that kind cannot enforce.
func (l Limits) Check(kind Kind) error {
	for _, field := range []struct {
		name               string
		value, least, most int64
	}{
		{"milli_cpu", l.MilliCPU, leastLimits.MilliCPU, mostLimits.MilliCPU},
		{"disk_bytes_per_second", l.DiskBytesPerSecond, leastLimits.DiskBytesPerSecond, mostLimits.DiskBytesPerSecond},
		{"disk_ops_per_second", l.DiskOpsPerSecond, leastLimits.DiskOpsPerSecond, mostLimits.DiskOpsPerSecond},
	} {
		if field.value != 0 && (field.value < field.least || field.value > field.most) {
			return errs.Field("resources."+field.name, "must be between %d and %d", field.least, field.most)
		}
	}
	if kind.Isolation == IsolationAppKernel && (l.DiskBytesPerSecond != 0 || l.DiskOpsPerSecond != 0) {
		return errs.New(errs.Precondition, "%s has no block device, and so cannot limit a disk's rate: leave that limit out, "+
			"or choose a VM", kind.Name).With("reason", "limit_unsupported")
	}
	return nil
}

// WriteLimits gives the new machine in dir its limits, for every later start too.
func WriteLimits(dir string, kind Kind, l Limits) error {
	if err := l.Check(kind); err != nil || l == (Limits{}) {
		return err
	}
	return fsutil.WriteJSON(filepath.Join(dir, LimitsFile), l)
}

// ReadLimits returns those of the machine in dir.
func ReadLimits(dir string) (l Limits, err error) {
	if err := fsutil.ReadJSON(filepath.Join(dir, LimitsFile), &l); !errors.Is(err, fs.ErrNotExist) {
		return l, err
	}
	return l, nil
}

// MaxMemoryBytes is where the host ends a machine of that size. The sixteenth is for page tables.
func (k Kind) MaxMemoryBytes(size Size) int64 {
	mib := size.MemoryMiB + size.MemoryMiB/16 + OverheadMiB
	if k.Isolation == IsolationEmulatedVM {
		mib += TranslationCacheMiB
	}
	return int64(mib) << 20
}
