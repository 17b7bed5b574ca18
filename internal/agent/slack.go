package agent

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// agentTimerSlack is a tick of the usual kernel, so that the agent's timers need no interrupts of their own.
	agentTimerSlack = 4 * time.Millisecond
	usualTimerSlack = 50 * time.Microsecond
)

// slackenTimers is for Go's monitor thread, which wakes every 20 µs while the agent is busy. On a guest's only processor, each time
// costs the agent an interrupt and two switches. With more, Go has short sleeps that must stay short.
func slackenTimers() {
	if runtime.NumCPU() > 1 {
		return
	}
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		_ = os.WriteFile("/proc/"+thread.Name()+"/timerslack_ns", strconv.AppendInt(nil, agentTimerSlack.Nanoseconds(), 10), 0) // only slower
	}
}

// withUsualTimers runs fn on a thread whose children do not inherit what slackenTimers did.
func withUsualTimers(fn func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if !onGVisor {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(usualTimerSlack), 0, 0, 0) // never fails
	}
	fn()
}
