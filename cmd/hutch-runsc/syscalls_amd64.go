package main

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
)

var syscalls = linux.AMD64

var amendedOnThisArchitecture = map[uintptr]kernel.SyscallFn{
	unix.SYS_OPEN:  restarting(linux.Open, linuxerr.ERESTARTSYS),
	unix.SYS_CREAT: restarting(linux.Creat, linuxerr.ERESTARTSYS),
}
