// Package agent is a guest's PID 1. It mounts the root, reaps orphans, and serves the host's calls. It needs nothing
// from the image.
//
// Lock order: processTable.mu, then the output pool's lock.
package agent

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/hutch-sandbox/hutch/internal/agent/trust"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// memoryLimitBytes makes the collector work harder as kept output nears its bound, rather than double the heap.
const memoryLimitBytes = 80 << 20

// The main thread is what /proc/1 shows, and it cannot end. Keep it from account.Do and the like, which spoil theirs.
func init() { runtime.LockOSThread() }

// Run brings the guest up and serves the host. It returns only on a failure, upon which the kernel panics and the host
// reports the console's last lines.
func Run() error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as the first process of a guest")
	}
	debug.SetMemoryLimit(memoryLimitBytes)
	outliveSignals()

	if !onGVisor {
		if err := startKernel(); err != nil {
			return err
		}
	}
	port, err := openChannel(os.Getenv(wire.EnvChannel))
	if err != nil {
		return fmt.Errorf("open the channel to the host: %w", err)
	}
	if os.Getenv(wire.EnvProbe) != "" {
		return wire.Serve(port, func(*wire.Session) {})
	}
	calls := &server{trust: trust.NewStore("/", identityDir)}
	if onGVisor {
		var upper *os.File
		upper, err = enterGVisorRoot()
		changeCalls[wire.OpSaveFiles] = calls.saveFilesCall(upper)
	} else {
		err = enterRoot()
	}
	if err != nil {
		return err
	}
	if err := applyImageAttributes(); err != nil {
		return err
	}
	if calls.identity, err = newIdentity(); err != nil {
		return err
	}
	if calls.processes, err = newProcessTable(); err != nil {
		return err
	}
	if !onGVisor {
		tuneBalloon()
		slackenTimers()
	}
	// Off the main thread: a goroutine that is locked to one costs two thread switches each time that it wakes.
	failed := make(chan error)
	go func() { failed <- wire.Serve(port, calls.serveSession) }()
	return <-failed
}

func fail(reason wire.Reason, format string, args ...any) error {
	return &wire.Failure{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
