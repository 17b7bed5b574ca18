package microvm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// process watches a VMM, whether or not it is this program's child.
//
// The VMM prints to a FIFO, which it holds open for reading too. It therefore never notices that nobody watches, and the
// guest cannot fill a disk with it.
type process struct {
	pid     int
	handle  *os.File // a pidfd, which cannot come to mean another process
	console *os.File

	killed   atomic.Bool
	watching sync.WaitGroup
	done     chan struct{}
	ending   runtime.Ending
}

// startProcess puts the standard descriptors before those of the command. Without input, the first is /dev/null.
func startProcess(dir string, cell *jail.Cell, input *os.File, command jail.Command) (*process, error) {
	output, err := os.OpenFile(filepath.Join(dir, ConsoleFile), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	if input == nil {
		if input, err = os.Open(os.DevNull); err != nil {
			return nil, err
		}
		defer input.Close()
	}
	console, err := openConsole(dir)
	if err != nil {
		return nil, err
	}
	command.Files = append([]*os.File{input, output, output}, command.Files...)
	pidfd, err := cell.Start(command)
	if err != nil {
		return nil, errors.Join(err, console.Close())
	}
	return watchProcess(cell, pidfd, console), nil
}

func openConsole(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, ConsoleFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// findProcess returns the machine's VMM, or nil. One whose start was cut short may lack some of its limits, and does not count.
func findProcess(dir string, cell *jail.Cell) (*process, error) {
	if cell == nil || cell.VMM == nil {
		return nil, nil
	}
	pidfd, err := unix.PidfdOpen(cell.VMM.PID, 0)
	if !cell.Group.Has(cell.VMM.PID) {
		if err == nil {
			_ = unix.Close(pidfd)
		}
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("open the VMM's process: %w", err)
	}
	console, err := openConsole(dir)
	if err != nil {
		return nil, errors.Join(err, unix.Close(pidfd))
	}
	return watchProcess(cell, pidfd, console), nil
}

func watchProcess(cell *jail.Cell, pidfd int, console *os.File) *process {
	_ = unix.SetNonblock(pidfd, true) // lets Go's poller wait, rather than a thread for each machine
	p := &process{pid: cell.VMM.PID, handle: os.NewFile(uintptr(pidfd), "pidfd"), console: console, done: make(chan struct{})}
	p.watching.Go(func() {
		defer p.console.Close()
		defer p.handle.Close()
		ending := readConsole(Throttle(console))
		if p.killed.Load() {
			ending = runtime.Ending{Cause: runtime.CauseKilled}
		} else if cell.Group.RanOutOfMemory() {
			ending = runtime.Ending{Cause: runtime.CauseOutOfMemory}
		}
		p.signalKill()
		if how, exited := p.awaitExit(); exited {
			if p.ending = ending; ending.Cause == runtime.CauseCrash && ending.Detail == "" {
				p.ending.Detail = how
			}
			close(p.done)
		}
	})
	return p
}

// awaitExit fails only after release. It cannot say how an adopted VMM ended, which is init's to reap.
func (p *process) awaitExit() (how string, exited bool) {
	raw, err := p.handle.SyscallConn()
	exited = err == nil && nil == raw.Read(func(fd uintptr) bool {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); ready <= 0 {
			return false
		}
		// Until it is reaped, a child's PID cannot come to mean another.
		if unix.Waitid(unix.P_PIDFD, int(fd), nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil {
			var status unix.WaitStatus
			_, _ = unix.Wait4(p.pid, &status, unix.WNOHANG, nil)
			if how = fmt.Sprint("it exited with code ", status.ExitStatus()); status.Signaled() {
				how = "it got " + unix.SignalName(status.Signal())
			}
		}
		return true
	})
	return how, exited
}

func (p *process) signal(signal unix.Signal) (failure error) {
	raw, err := p.handle.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { failure = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
	}
	return errors.Join(err, failure)
}

func (p *process) signalKill() { _ = p.signal(unix.SIGKILL) } // it may have ended

func (p *process) kill() {
	p.killed.Store(true)
	p.signalKill()
	// The console would not end if the VMM had left a child.
	_ = p.console.Close()
	p.watching.Wait()
}

func (p *process) release() {
	// In this order: the end of the console makes the watcher kill the process, if it still can.
	_ = p.handle.Close()
	_ = p.console.Close()
	p.watching.Wait()
}
