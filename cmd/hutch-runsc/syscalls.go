package main

import (
	"errors"
	"maps"
	"math"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
)

// amendSyscalls gives guests what they rely on in Linux. None of it is a security boundary.
func amendSyscalls() {
	amended := map[uintptr]kernel.SyscallFn{
		unix.SYS_SETFSUID:  setFileID(linux.Setresuid),
		unix.SYS_SETFSGID:  setFileID(linux.Setresgid),
		unix.SYS_KILL:      kill,
		unix.SYS_OPENAT:    restarting(linux.Openat, linuxerr.ERESTARTSYS),
		unix.SYS_ACCEPT:    restarting(linux.Accept, linuxerr.ERESTARTSYS),
		unix.SYS_ACCEPT4:   restarting(linux.Accept4, linuxerr.ERESTARTSYS),
		unix.SYS_MSGRCV:    restarting(linux.Msgrcv, linuxerr.ERESTARTNOHAND),
		unix.SYS_MSGSND:    restarting(linux.Msgsnd, linuxerr.ERESTARTNOHAND),
		unix.SYS_READ:      reportingCuts(linux.Read),
		unix.SYS_READV:     reportingCuts(linux.Readv),
		unix.SYS_RECVFROM:  reportingCuts(linux.RecvFrom),
		unix.SYS_RECVMSG:   reportingCuts(linux.RecvMsg),
		unix.SYS_SPLICE:    reportingCuts(linux.Splice),
		unix.SYS_NANOSLEEP: nanosleep,
	}
	maps.Copy(amended, amendedOnThisArchitecture)
	for number, fn := range amended {
		call := syscalls.Table[number]
		call.Fn = fn
		syscalls.Table[number] = call
	}
	syscalls.Init()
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

// restarting amends a call that waits, and that Linux goes on with after a pause or a snapshot. gVisor's own would fail.
func restarting(call kernel.SyscallFn, how error) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		result, control, err := call(t, number, args)
		if linuxerr.Equals(linuxerr.EINTR, err) || errors.Is(err, linuxerr.ErrInterrupted) {
			err = how
		}
		return result, control, err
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
