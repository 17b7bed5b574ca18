package agent

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A flood is floodBytes with no pause of floodGap.
	floodBytes = 256 << 10
	floodGap   = 20 * time.Millisecond
	// gatherTime is how long a flood is left to collect in its pipe.
	gatherTime = time.Millisecond

	// A wide pipe lets the agent and a command take turns less often. Few are, as each is the guest's memory.
	widePipeBytes = 1 << 20
	maxWidePipes  = 4
)

// burst is what has passed since the last pause.
type burst struct {
	bytes int
	last  time.Time
}

func (b *burst) add(bytes int) (flooded bool) {
	now := time.Now()
	if now.Sub(b.last) >= floodGap {
		b.bytes = 0
	}
	b.bytes, b.last = min(b.bytes+bytes, floodBytes), now
	return b.bytes == floodBytes
}

var widePipes = make(chan struct{}, maxWidePipes)

// pipeWidth's zero value is a pipe as the kernel made it.
type pipeWidth struct {
	mu            sync.Mutex
	wide, settled bool
}

// widen reports whether the pipe is wide. A terminal never is.
func (w *pipeWidth) widen(pipe *os.File) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.settled {
		return w.wide
	}
	select {
	case widePipes <- struct{}{}:
	default:
		return false
	}
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_, err := unix.FcntlInt(fd, unix.F_SETPIPE_SZ, widePipeBytes)
			w.wide = err == nil
		})
	}
	if w.settled = true; !w.wide {
		<-widePipes
	}
	return w.wide
}

// release lets another pipe be wide.
func (w *pipeWidth) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.wide {
		<-widePipes
	}
	w.wide, w.settled = false, true
}
