package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	prefix       = "hutch-"
	killTimeout  = time.Minute
	pollInterval = 2 * time.Millisecond
	// killBatch bounds the descriptors that Kill holds.
	killBatch = 64
)

// Group is the folders of one cgroup: one in version 2, and in version 1 one for each of controllers, in that order.
type Group []string

func (g Group) unified() bool  { return len(g) == 1 }
func (g Group) memory() string { return g[0] }
func (g Group) cpu() string    { return g[len(g)/2] }
func (g Group) pids() string   { return g[len(g)-1] }

// New names a group and does not make it, so that the name can be recorded first.
func New() (g Group, err error) {
	parents, err := findParents()
	if err != nil {
		return nil, err
	}
	name := prefix + rand.Text()
	for _, parent := range parents {
		g = append(g, filepath.Join(parent, name))
	}
	return g, nil
}

// Valid reports whether New could have returned g. No other may be used: it could hold processes that are not hutch's.
func (g Group) Valid() bool {
	return (g.unified() || len(g) == len(controllers)) && !slices.ContainsFunc(g, func(folder string) bool {
		return !strings.HasPrefix(folder, root+"/") || !strings.HasPrefix(filepath.Base(folder), prefix)
	})
}

// Create makes the group. Destroy undoes it, also if it fails.
func (g Group) Create(limits Limits) error {
	for _, folder := range g {
		if err := os.Mkdir(folder, 0o755); err != nil {
			return err
		}
	}
	return g.limit(limits)
}

// Enter has a child that this thread starts with attr be born in the group. The goroutine must be locked to a thread other
// than the first, and call leave once the child has started.
//
// To move a whole process, Linux waits tens of milliseconds for every processor. It does not for a birth in version 2, nor
// since 6.0 for a thread that moves itself in version 1.
func (g Group) Enter(attr *syscall.SysProcAttr) (leave func() error, err error) {
	if g.unified() {
		folder, err := os.Open(g[0])
		if err != nil {
			return nil, err
		}
		attr.UseCgroupFD, attr.CgroupFD = true, int(folder.Fd())
		return folder.Close, nil
	}
	var homes []*os.File
	leave = func() (err error) {
		for _, home := range homes {
			_, writeErr := home.WriteString("0")
			err = errors.Join(err, writeErr, home.Close())
		}
		return err
	}
	for _, folder := range g {
		// Opened now, since the thread may have another root by then.
		home, err := os.OpenFile(filepath.Join(filepath.Dir(folder), "tasks"), os.O_WRONLY, 0)
		if err == nil {
			homes = append(homes, home)
			err = set(folder, "tasks", 0)
		}
		if err != nil {
			return nil, errors.Join(err, leave())
		}
	}
	return leave, nil
}

// Processes lists the group's, except this one, which version 1 counts while a thread has entered.
func (g Group) Processes() (pids []int) {
	for _, text := range readFields(g.memory(), "cgroup.procs") {
		if pid, _ := strconv.Atoi(text); pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Has reports whether a process is in the group. Asked after a process was opened, it shows that the PID had not come to
// mean another's.
func (g Group) Has(pid int) bool { return slices.Contains(g.Processes(), pid) }

// Kill ends every process, and waits for that.
func (g Group) Kill() error {
	for deadline := time.Now().Add(killTimeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
		listed := g.Processes()
		if len(listed) == 0 {
			return nil
		}
		handles := map[int]int{}
		for _, pid := range listed[:min(len(listed), killBatch)] {
			if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
				handles[pid] = pidfd
			}
		}
		listed = g.Processes() // as in Has
		for pid, pidfd := range handles {
			if slices.Contains(listed, pid) {
				_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) // it may have ended
			}
			_ = unix.Close(pidfd)
		}
	}
	return fmt.Errorf("the processes in %s did not end within %s", g.memory(), killTimeout)
}

// Destroy ends the group's processes, and removes whatever there is of it.
func (g Group) Destroy() error {
	if err := g.Kill(); err != nil {
		return err
	}
	for _, folder := range g {
		// A process leaves the list a moment before its last thread leaves the cgroup.
		err := unix.Rmdir(folder)
		for deadline := time.Now().Add(killTimeout); errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); {
			time.Sleep(pollInterval)
			err = unix.Rmdir(folder)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return &os.PathError{Op: "rmdir", Path: folder, Err: err}
		}
	}
	return nil
}
