package agent

import (
	"runtime/debug"
	"sync"

	"golang.org/x/sys/unix"
)

// freezer holds commands still across a pause or a snapshot, so that none runs with a stale clock or network, or with
// a name or randomness that a copy of the guest shares.
type freezer struct {
	mu     sync.Mutex
	frozen bool
	// stopped are the processes that stopCommands signalled, on gVisor.
	stopped []int
}

func (f *freezer) freeze(flush bool) error {
	// A template has no commands, and so its sandboxes need no thaw.
	if onGVisor {
		f.stopCommands()
	} else if cgroup(commandsCgroup).populated() {
		if err := f.set(true, "1"); err != nil {
			return err
		}
	}
	if flush {
		volumes.freeze()
		unix.Sync()
		debug.FreeOSMemory() // now, rather than in every copy of a snapshot
	}
	return nil
}

func (f *freezer) thaw() error {
	volumes.thaw()
	f.continueCommands()
	return f.set(false, "0")
}

func (f *freezer) set(frozen bool, value string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.frozen == frozen {
		return nil
	}
	f.frozen = frozen
	return cgroup(commandsCgroup).write("cgroup.freeze", value)
}
