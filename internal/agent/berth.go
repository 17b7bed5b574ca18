package agent

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// berth is what one command needs of the kernel before it can start. One is made ahead, so that it is in a template's snapshot,
// and no command waits for it.
type berth struct {
	group cgroup
	// folder is the group's, on Linux. On gVisor a process is born only in its parent's group, where thread waits.
	folder *os.File
	thread thread
	// stdio, if set, is for a command of owner's that takes no input.
	stdio *stdio
	owner account.Account
}

func newBerth(groups *cgroups) (b *berth, err error) {
	b = &berth{}
	if b.group, err = groups.create(); err != nil {
		return nil, err
	}
	if onGVisor {
		b.thread = newThread()
		err = b.thread.do(b.group.adoptThread)
	} else {
		b.folder, err = os.OpenFile(string(b.group), unix.O_PATH, 0)
	}
	if err != nil {
		b.close()
		groups.retire(b.group)
		return nil, err
	}
	return b, nil
}

// expect guesses that the command will be user's.
func (b *berth) expect(user account.Account) {
	b.owner = user
	b.stdio, _ = openStdio(user, wire.Command{}) // takeStdio tries again
}

func (b *berth) takeStdio(l *launch) (*stdio, error) {
	files := b.stdio
	if files == nil || l.Stdin || l.Terminal != nil || l.account.UID != b.owner.UID || l.account.GID != b.owner.GID {
		return openStdio(l.account, l.Command)
	}
	b.stdio = nil
	return files, nil
}

// forkExec starts the launch's program in the group.
func (b *berth) forkExec(l *launch, attributes *syscall.ProcAttr) (pid int, err error) {
	if b.folder != nil {
		attributes.Sys.UseCgroupFD, attributes.Sys.CgroupFD = true, int(b.folder.Fd())
	}
	if l.NoNewPrivileges {
		if b.thread == nil {
			b.thread = newThread()
		}
		if err := b.thread.do(func() error { return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }); err != nil {
			return 0, err
		}
	}
	err = b.thread.do(func() (err error) {
		withUsualTimers(func() { pid, err = syscall.ForkExec(l.program, l.Argv, attributes) })
		if err != nil {
			return l.explain(err)
		}
		return nil
	})
	return pid, err
}

// close leaves the group, and any stdio that was taken.
func (b *berth) close() {
	_ = b.folder.Close() // safe on nil
	if b.thread != nil {
		close(b.thread)
	}
	if b.stdio != nil {
		closeAll(b.stdio.child)
		closeAll(b.stdio.agent)
	}
}

// thread is one to make changes to that its children are to inherit. They cannot be undone, so it ends when it is closed.
// The nil thread is the caller's own.
type thread chan func()

func newThread() thread {
	t := make(thread)
	go func() {
		runtime.LockOSThread()
		for fn := range t {
			fn()
		}
	}()
	return t
}

func (t thread) do(fn func() error) error {
	if t == nil {
		return fn()
	}
	result := make(chan error, 1)
	t <- func() { result <- fn() }
	return <-result
}
