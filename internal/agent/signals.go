package agent

import (
	"os"
	"os/signal"
	"reflect"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal = 64
	// sigSetID is how Go has all of its threads make a call.
	sigSetID = unix.Signal(33)
)

// goSignals are those that Go's runtime or the agent acts on, and the two that nothing can.
var goSignals = []unix.Signal{
	unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSTKFLT, unix.SIGSYS,
	unix.SIGPIPE, unix.SIGCHLD, unix.SIGURG, unix.SIGPROF, sigSetID, unix.SIGKILL, unix.SIGSTOP,
}

// sigaction is the kernel's.
type sigaction struct{ handler, flags, restorer, mask uintptr }

// outliveSignals keeps `kill 1` from ending the guest. Ignoring the signals would be inherited by commands. Go resets each one that
// it handles between fork and exec, by a call of its own, and calls are dear on gVisor. So the
// others get a handler that Go does not know of, which the exec resets.
func outliveSignals() {
	signal.Notify(make(chan os.Signal, 1))
	var action sigaction
	if changeAction(unix.SIGTERM, nil, &action) != nil {
		return
	}
	action.handler = reflect.ValueOf(doNothing).Pointer()
	for number := unix.Signal(1); number <= lastSignal; number++ {
		if !slices.Contains(goSignals, number) {
			signal.Ignore(number)
			_ = changeAction(number, &action, nil) // fails only for a wrong number
		}
	}
}

func changeAction(number unix.Signal, next, last *sigaction) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(last)), lastSignal/8, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// doNothing is called by the kernel, outside any goroutine, so it must stay a bare return.
//
//go:nosplit
//go:norace
func doNothing() {}
