package gvisor

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/cgroup"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

const (
	consoleFile  = microvm.ConsoleFile
	maxLineBytes = 300
)

// lastWords say more than the stack traces that follow them.
var lastWords = regexp.MustCompile(`^(hutch-agent|hutch-runsc|panic|fatal error): `)

// usualWarning follows from what runInCell refuses, at every start.
var usualWarning = regexp.MustCompile(`^W\d+ .* membarrier\.go:`)

// console watches a sandbox, whose processes are nobody's children, through the FIFO that runsc, gVisor's kernel and the
// agent print to. The kernel holds it for as long as it lives, whatever the guest does.
type console struct {
	fifo *os.File

	killed   atomic.Bool
	released atomic.Bool
	watching sync.WaitGroup
	done     chan struct{}
	ending   runtime.Ending
}

func watchConsole(dir string, group cgroup.Group) (*console, error) {
	fifo, err := os.OpenFile(filepath.Join(dir, consoleFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	c := &console{fifo: fifo, done: make(chan struct{})}
	c.watching.Go(func() {
		defer fifo.Close()
		c.ending = runtime.Ending{Cause: runtime.CauseCrash, Detail: readLastWords(microvm.Throttle(fifo))}
		switch {
		case c.released.Load():
			return
		case c.killed.Load():
			c.ending = runtime.Ending{Cause: runtime.CauseKilled}
		case group.RanOutOfMemory():
			c.ending = runtime.Ending{Cause: runtime.CauseOutOfMemory}
		}
		_ = group.Kill() // tidying tries again
		close(c.done)
	})
	return c, nil
}

// readLastWords reads to the end, and returns the line that best says why that came.
func readLastWords(console io.Reader) string {
	in := bufio.NewReaderSize(console, maxLineBytes)
	var telling, last string
	for atLineStart := true; ; {
		chunk, err := in.ReadSlice('\n')
		if line := microvm.Printable(string(chunk)); atLineStart && line != "" && !usualWarning.MatchString(line) {
			if last = line; telling == "" && lastWords.MatchString(line) {
				telling = line
			}
		}
		if atLineStart = !errors.Is(err, bufio.ErrBufferFull); atLineStart && err != nil {
			return cmp.Or(telling, last)
		}
	}
}

func (c *console) kill() {
	c.killed.Store(true)
	_ = c.fifo.Close()
	c.watching.Wait()
}

func (c *console) release() {
	c.released.Store(true)
	_ = c.fifo.Close()
	c.watching.Wait()
}
