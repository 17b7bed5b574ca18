package main

import (
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
)

var syscalls = linux.ARM64

// arm64 has neither open nor creat.
var amendedOnThisArchitecture map[uintptr]kernel.SyscallFn
