package microvm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// process watches a VMM, whether or not it is this program's child.
//
// The VMM prints to a FIFO, which it holds open for reading too. It therefore never notices that nobody watches, the
// guest cannot fill a disk with it, and whoever holds it is the machine's VMM, whatever became of the PID file.
type process struct {
	pid     int
	handle  *os.File // a pidfd, which cannot come to mean another process
	console *os.File

	killed   atomic.Bool
	watching sync.WaitGroup
	done     chan struct{}
	ending   runtime.Ending
}

func startProcess(dir string, argv, env []string, files []*os.File) (*process, error) {
	path := filepath.Join(dir, consoleFile)
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	output, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	input, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	console, err := openConsole(dir)
	if err != nil {
		return nil, err
	}
	descriptors := []uintptr{input.Fd(), output.Fd(), output.Fd()}
	for _, file := range files {
		descriptors = append(descriptors, file.Fd())
	}
	pidfd := -1
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{
		Dir:   dir,
		Env:   env,
		Files: descriptors,
		Sys:   &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNET, PidFD: &pidfd},
	})
	if err != nil {
		_ = console.Close()
		return nil, fmt.Errorf("start %s: %w", argv[0], err)
	}
	// Only a hint, which saves findProcess a search.
	_ = os.WriteFile(filepath.Join(dir, pidFile), []byte(strconv.Itoa(pid)), 0o600)
	return watchProcess(pid, pidfd, console), nil
}

func openConsole(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, consoleFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// findProcess returns the machine's VMM, or nil.
func findProcess(dir string) (*process, error) {
	writer, err := os.OpenFile(filepath.Join(dir, consoleFile), os.O_WRONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer writer.Close()
	fifo, err := writer.Stat()
	if err != nil {
		return nil, err
	}
	hint, _ := os.ReadFile(filepath.Join(dir, pidFile))
	pid, pidfd, found := openHolder(string(hint), fifo)
	if !found {
		everyone, err := os.ReadDir("/proc")
		if err != nil {
			return nil, err
		}
		for i := 0; i < len(everyone) && !found; i++ {
			pid, pidfd, found = openHolder(everyone[i].Name(), fifo)
		}
	}
	if !found {
		return nil, nil
	}
	console, err := openConsole(dir)
	if err != nil {
		return nil, errors.Join(err, unix.Close(pidfd))
	}
	return watchProcess(pid, pidfd, console), nil
}

// openHolder opens a process if it prints to the FIFO.
func openHolder(pidText string, fifo fs.FileInfo) (pid, pidfd int, found bool) {
	pid, err := strconv.Atoi(pidText)
	if err != nil {
		return 0, 0, false
	}
	// Opened first, so that the check is of the same process.
	if pidfd, err = unix.PidfdOpen(pid, 0); err != nil {
		return 0, 0, false
	}
	if output, err := os.Stat(fmt.Sprintf("/proc/%d/fd/1", pid)); err != nil || !os.SameFile(output, fifo) {
		_ = unix.Close(pidfd)
		return 0, 0, false
	}
	return pid, pidfd, true
}

func watchProcess(pid, pidfd int, console *os.File) *process {
	_ = unix.SetNonblock(pidfd, true) // lets Go's poller wait, rather than a thread for each machine
	p := &process{pid: pid, handle: os.NewFile(uintptr(pidfd), "pidfd"), console: console, done: make(chan struct{})}
	p.watching.Go(func() {
		defer p.console.Close()
		defer p.handle.Close()
		ending := readConsole(console)
		if p.killed.Load() {
			ending = runtime.Ending{Cause: runtime.CauseKilled}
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
