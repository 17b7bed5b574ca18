package gvisor

import (
	"cmp"
	"errors"
	"os/exec"
	goruntime "runtime"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"

	"github.com/hutch-sandbox/hutch/internal/cgroup"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	// checkpointStretch multiplies the memory while a checkpoint is written or read. That takes gVisor three times what its
	// records of files do, and must not be what ends a sandbox.
	checkpointStretch = 4
	// spareFileMiB is for the holes in the files that hold a guest's memory and disk: what is mapped but untouched, or freed.
	spareFileMiB = 16 << 10
)

func (s *sandbox) reserve() error {
	limits, err := runtime.ReadLimits(s.dir)
	if err != nil {
		return err
	}
	// The agent stops commands at one thread for each MiB, and each may take a few threads and descriptors on the host.
	threads := 1024 + 4*s.size.MemoryMiB
	s.cell, err = jail.Reserve(s.path(runFolder), s.users, jail.Limits{
		OpenFiles: uint64(threads),
		FileBytes: uint64(max(s.size.DiskMiB, checkpointStretch*s.size.MemoryMiB, s.largestVolumeMiB())+s.size.DiskMiB+spareFileMiB) << 20,
		Limits: cgroup.Limits{
			MemoryBytes: kind.MaxMemoryBytes(s.size), MilliCPU: cmp.Or(int(limits.MilliCPU), 1000*s.size.VCPU), Threads: threads,
		},
	})
	return err
}

// runInCell is for a thread of its own.
func (s *sandbox) runInCell(cmd *exec.Cmd) error {
	// Each runsc registers for a barrier that only its KVM platform uses. Linux takes 10 to 20 ms over that, and a start is a chain of them.
	if err := s.cell.Refuse(unix.SYS_MEMBARRIER, linux.MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, unix.EINVAL); err != nil {
		return err
	}
	leave, err := s.cell.Group.Enter(cmd.SysProcAttr)
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return errors.Join(err, leave())
	}
	return errors.Join(leave(), runtime.YieldIfSpare(s.dir, s.cell), cmd.Wait())
}

// withAllCores is for a start, which is runsc's work and not the guest's. Adopt ends a machine whose start was cut short.
func (s *sandbox) withAllCores(fn func() error) error {
	if err := s.cell.Group.LimitCPU(max(s.cell.Limits.MilliCPU, 1000*goruntime.NumCPU())); err != nil {
		return err
	}
	return errors.Join(fn(), s.cell.Group.LimitCPU(s.cell.Limits.MilliCPU))
}

// withRoomForCheckpoint leaves some room afterwards too, since gVisor is slow to give memory back.
func (s *sandbox) withRoomForCheckpoint(fn func() error) error {
	return s.cell.WithMemory(checkpointStretch*s.cell.Limits.MemoryBytes, runtime.OverheadMiB<<20/2, fn)
}
