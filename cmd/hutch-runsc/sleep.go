package main

import (
	"time"

	abi "gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/syscalls/linux"
)

const (
	// monitorSleep is the shortest sleep of Go's monitor thread. Go has shorter ones, which must stay short.
	monitorSleep = 20 * time.Microsecond
	slackSleep   = 4 * time.Millisecond
)

// nanosleep stands in for the timer slack that the agent asks of Linux, and that gVisor lacks. Go's monitor thread would otherwise
// keep a processor busy for as long as the agent is.
func nanosleep(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
	if t.ThreadGroup() == t.Kernel().GlobalInit() {
		var asked abi.Timespec
		if _, err := asked.CopyIn(t, args[0].Pointer()); err == nil && asked.ToDuration() >= monitorSleep && asked.ToDuration() < slackSleep {
			_, _ = t.BlockWithTimeout(nil, true, slackSleep) // Go takes an interrupted sleep for a whole one
			return 0, nil, nil
		}
	}
	return linux.Nanosleep(t, number, args)
}
