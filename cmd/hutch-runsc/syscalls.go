package main

import (
	"math"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
)

// amendSyscalls gives guests what they rely on in Linux. None of it is a security boundary.
func amendSyscalls() {
	for number, fn := range map[uintptr]kernel.SyscallFn{
		unix.SYS_SETFSUID: setFileID(linux.Setresuid),
		unix.SYS_SETFSGID: setFileID(linux.Setresgid),
		unix.SYS_KILL:     kill,
		unix.SYS_OPEN:     restarting(linux.Open),
		unix.SYS_OPENAT:   restarting(linux.Openat),
		unix.SYS_CREAT:    restarting(linux.Creat),
		unix.SYS_READ:     reportingCuts(linux.Read),
		unix.SYS_READV:    reportingCuts(linux.Readv),
		unix.SYS_RECVFROM: reportingCuts(linux.RecvFrom),
		unix.SYS_RECVMSG:  reportingCuts(linux.RecvMsg),
		unix.SYS_SPLICE:   reportingCuts(linux.Splice),
	} {
		call := linux.AMD64.Table[number]
		call.Fn = fn
		linux.AMD64.Table[number] = call
	}
	linux.AMD64.Init()
}

// setFileID lets the agent's threads take on a user's file permissions. gVisor lacks setfsuid and setfsgid, and judges file
// access by a thread's effective IDs. Setting those is not the same to every program, so the others are still told that the
// calls do not exist.
func setFileID(setIDs kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if t.ThreadGroup() != t.Kernel().GlobalInit() {
			return 0, nil, linuxerr.ENOSYS
		}
		unchanged := arch.SyscallArgument{Value: math.MaxUint32}
		return setIDs(t, number, arch.SyscallArguments{unchanged, args[0], unchanged})
	}
}

// restarting amends a call that may wait for the other end of a FIFO. In gVisor's own, a pause or a snapshot makes that fail.
func restarting(open kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		fd, control, err := open(t, number, args)
		if linuxerr.Equals(linuxerr.EINTR, err) {
			err = linuxerr.ERESTARTSYS
		}
		return fd, control, err
	}
}

// kill spares the agent the signals that it cannot catch. In gVisor's own, `kill -9 1` ends the sandbox, and so loses its files.
func kill(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	if signal := unix.Signal(args[1].Int()); signal == unix.SIGKILL || signal == unix.SIGSTOP {
		if target := t.PIDNamespace().TaskWithID(kernel.ThreadID(args[0].Int())); target != nil && target.ThreadGroup() == t.Kernel().GlobalInit() {
			args[1].Value = 0 // checks the permission, and sends nothing
		}
	}
	return linux.Kill(t, number, args)
}
