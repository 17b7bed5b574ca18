package runtimetest

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// ExpectConfined fails the test for each flaw in the confinement of the live machine in dir.
func ExpectConfined(t *testing.T, dir string) {
	t.Helper()
	flaws, err := runtime.Flaws(dir)
	check(t, err)
	// Firecracker has filters only for musl, with which its releases are linked statically.
	if cell, _ := runtime.Cell(dir); cell.VMM != nil && shows(cell.VMM, "/vmm/firecracker") && shows(cell.VMM, "/lib/libc.so.6") {
		flaws = slices.DeleteFunc(flaws, func(f jail.Flaw) bool { return f.Wall == jail.WallSeccomp })
	}
	for _, flaw := range flaws {
		t.Error(flaw)
	}
}

func shows(vmm *jail.Inmate, path string) bool {
	_, found := vmm.Mounts[path]
	return found
}

// gentleLimits are all that the runtime has, and too high to slow a case down.
func (s *suite) gentleLimits() runtime.Limits {
	if !s.isVM() {
		return runtime.Limits{MilliCPU: 1900}
	}
	return runtime.Limits{MilliCPU: 1900, DiskBytesPerSecond: 500 << 20, DiskOpsPerSecond: 50_000}
}

func (s *suite) limitedClone(t *testing.T, source string, limits runtime.Limits) *machine {
	t.Helper()
	return s.start(t, s.newDir(t), func(ctx context.Context, dir string) (runtime.Machine, error) {
		return s.rt.Clone(ctx, dir, source, limits)
	})
}

// expectLimits lets the quota be lower, since the tests' own cgroup may have one.
func (m *machine) expectLimits(t *testing.T, want runtime.Limits) {
	t.Helper()
	got, err := m.Limits(bounded(t))
	check(t, err)
	if want.MilliCPU == 0 || got.MilliCPU > 0 && got.MilliCPU < want.MilliCPU {
		want.MilliCPU = got.MilliCPU
	}
	if got != want {
		t.Errorf("the limits in force are %+v, want %+v", got, want)
	}
}

func refusedLimits(t *testing.T, s *suite) {
	refusals := map[runtime.Limits]errs.Class{{MilliCPU: 1}: errs.Invalid, {DiskOpsPerSecond: -1}: errs.Invalid}
	if !s.isVM() {
		refusals[runtime.Limits{DiskBytesPerSecond: 1 << 20}] = errs.Precondition
	}
	for limits, want := range refusals {
		if live, err := s.rt.Clone(bounded(t), s.newDir(t), s.source, limits); err == nil {
			live.Kill()
			t.Errorf("Clone took %+v", limits)
		} else if !errors.Is(err, want) {
			t.Errorf("%+v gave %v", limits, err)
		}
	}
}

func hostLimits(t *testing.T, s *suite) {
	m := s.limitedClone(t, s.source, runtime.Limits{MilliCPU: 700})
	cell, err := runtime.Cell(m.dir)
	check(t, err)

	const filledBytes = 16 << 20
	before := m.MemoryBytes()
	m.sh(t, "dd if=/dev/zero of=/dev/shm/fill bs=1M count=16")
	// The guest may have had some of those pages already.
	if after := m.MemoryBytes(); before <= 0 || after-before < filledBytes/4 || after > int64(size.MemoryMiB)<<20/2 {
		t.Errorf("the machine used %d bytes, and %d after it filled %d", before, after, filledBytes)
	}

	throttled := cell.Group.Throttled()
	spinning := m.begin(t, "while :; do :; done")
	check(t, cell.Group.LimitCPU(100)) // so that a busy host cannot keep it below its quota
	eventually(t, "the quota to hold the machine back", func() bool { return cell.Group.Throttled() > throttled })
	check(t, cell.Group.LimitCPU(1000))
	check(t, m.agent.Kill(bounded(t), spinning))

	// A guest cannot reach the real limit while its runtime behaves. It may be gone before it replies.
	for limit := m.MemoryBytes() + filledBytes/4; errors.Is(cell.Group.LimitMemory(limit), syscall.EBUSY); {
		limit += filledBytes / 4 // the host's kernel holds some for it too
	}
	_ = m.agent.Start(bounded(t), wire.Command{ID: "fill", Argv: []string{"dd", "if=/dev/zero", "of=/dev/shm/more", "bs=1M", "count=200"}})
	if ending := m.awaitEnding(t); ending.Cause != runtime.CauseOutOfMemory {
		t.Errorf("the machine ended with %+v", ending)
	}
	m.Kill()
	if i := slices.IndexFunc(cell.Group, fsutil.Exists); i >= 0 {
		t.Errorf("%s is left", cell.Group[i])
	}
}
