package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	hostname = "jail"
	// oomScore has a host that is out of memory end a sandbox before the server, whose own score may even forbid that.
	oomScore = "500"
)

// Command is a VMM to start. It must take no input from its guest until Start has returned.
type Command struct {
	// Args starts with the program's path in Root.
	Args, Env []string
	Root      Root
	// Files are its descriptors, from 0 on.
	Files []*os.File
	// InNetwork runs in the new network namespace. Start gives the VMM what it returns as its last descriptors, and closes them.
	InNetwork func() ([]*os.File, error)
	// OpenGivesStdin is for a program that opens for writing a file that it only reads. It gets Files[0] instead, and a hole
	// that it punches there succeeds and changes nothing.
	OpenGivesStdin bool
}

// Inmate is a VMM that has been started, and what it was given.
type Inmate struct {
	PID int      `json:"pid"`
	Env []string `json:"env"`
	// Mounts says of each one in its namespace whether it can be written.
	Mounts map[string]bool `json:"mounts"`
}

// Start runs the cell's one VMM, as a child that outlives this program, and returns a pidfd.
func (c *Cell) Start(command Command) (pidfd int, err error) {
	if err := HideInherited(); err != nil {
		return -1, err
	}
	vmm := command.inmate()
	if command.OpenGivesStdin {
		c.Filters++
	}
	pidfd = -1
	err = OnOwnThread(func() (err error) {
		vmm.PID, err = c.startFromThread(command, &pidfd)
		return err
	})
	if err == nil {
		c.VMM = vmm
		err = errors.Join(os.WriteFile(procPath(vmm.PID, "oom_score_adj"), []byte(oomScore), 0), c.record())
	}
	if err != nil && vmm.PID > 0 {
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) // it may have ended
		_, _ = unix.Wait4(vmm.PID, nil, 0, nil)
		_ = unix.Close(pidfd)
	}
	if err != nil {
		return -1, fmt.Errorf("start %s in a jail: %w", command.Args[0], err)
	}
	return pidfd, nil
}

func (command Command) inmate() *Inmate {
	vmm := &Inmate{Env: command.Env, Mounts: map[string]bool{"/": false}}
	for _, m := range command.Root.Mounts {
		vmm.Mounts[filepath.Join("/", m.Target)] = m.Access == Write
	}
	if command.Root.Sockets != "" {
		vmm.Mounts["/"+command.Root.Sockets] = true
	}
	return vmm
}

func (c *Cell) startFromThread(command Command, pidfd *int) (pid int, err error) {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS); err != nil {
		return 0, fmt.Errorf("make namespaces: %w", err)
	}
	var network []*os.File
	if command.InNetwork != nil {
		if network, err = command.InNetwork(); err != nil {
			return 0, err
		}
	}
	for _, file := range network {
		defer file.Close()
	}
	attr := &syscall.ProcAttr{Env: command.Env, Sys: &syscall.SysProcAttr{
		Setsid: true, Cloneflags: unix.CLONE_NEWPID, PidFD: pidfd,
		Credential: &syscall.Credential{Uid: uint32(c.User), Gid: uint32(c.User)},
	}}
	for _, file := range slices.Concat(command.Files, network) {
		attr.Files = append(attr.Files, file.Fd())
	}
	leave, err := c.Group.Enter(attr.Sys)
	if err != nil {
		return 0, err
	}
	if err = command.confineThread(c.User); err == nil {
		pid, err = syscall.ForkExec(command.Args[0], command.Args, attr)
	}
	if err := errors.Join(err, leave()); err != nil {
		return pid, err
	}
	// Limits are the whole process's, so this thread cannot pass them on. As the VMM's user, it needs no CAP_SYS_RESOURCE.
	if err := takeRealIDs(c.User); err != nil {
		return pid, err
	}
	return pid, LimitProcess(pid, c.Limits.OpenFiles, c.Limits.FileBytes)
}

func (command Command) confineThread(user int) error {
	if err := errors.Join(unix.Sethostname([]byte(hostname)), command.Root.enter(user)); err != nil {
		return err
	}
	if err := renounce(); err != nil || !command.OpenGivesStdin {
		return err
	}
	return answerOpenWithStdin()
}

// LimitProcess lowers for good what a process and its later children may open and write. They dump no core, which would hold a
// guest's memory.
func LimitProcess(pid int, openFiles, fileBytes uint64) error {
	for resource, most := range map[int]uint64{unix.RLIMIT_NOFILE: openFiles, unix.RLIMIT_FSIZE: fileBytes, unix.RLIMIT_CORE: 0} {
		var limit unix.Rlimit
		err := unix.Prlimit(pid, resource, nil, &limit)
		if most = min(most, limit.Max); err == nil {
			err = unix.Prlimit(pid, resource, &unix.Rlimit{Cur: most, Max: most}, nil)
		}
		if err != nil {
			return fmt.Errorf("set the process's limits: %w", err)
		}
	}
	return nil
}
