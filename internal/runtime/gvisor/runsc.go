package gvisor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime/gvisor/handoff"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

var runscFlags = []string{
	// A short name, since runsc would put a socket whose path is too long in /run.
	"--root=/proc/self/cwd/run/state",
	"--ignore-cgroups",
	"--overlay2=none", // the agent lays the disk over the image itself, as in a VM
	// The host serves the guest no files but the agent and its volumes, so gVisor's kernel can run as a user of its own, with no way to open any.
	"--directfs=false",
	"--network=sandbox", "--net-raw",
	"--allow-suid",
	"--host-settings=ignore",
	"--restore-spec-validation=ignore", // the spec names the machine's folder, which moves
}

func (s *sandbox) runsc(ctx context.Context, args ...string) *exec.Cmd {
	id := handoff.ContainerID(s.size.VCPU, s.size.MemoryMiB)
	cmd := exec.CommandContext(ctx, "./"+vmmFolder+"/"+Name, slices.Concat(runscFlags, args, []string{id})...)
	cmd.Dir, cmd.Env = s.dir, []string{}
	// A signal for the server's terminal is not for runsc.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// control runs one of runsc's commands on the live sandbox.
func (s *sandbox) control(ctx context.Context, args ...string) ([]byte, error) {
	output, err := s.runsc(ctx, args...).Output()
	failure, failed := errors.AsType[*exec.ExitError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case failed && bytes.Contains(failure.Stderr, []byte(syscall.ENOSPC.Error())):
		return nil, fmt.Errorf("runsc %s: %w", args[0], syscall.ENOSPC)
	case failed:
		return nil, fmt.Errorf("runsc %s: %s", args[0], microvm.Printable(string(failure.Stderr)))
	}
	return output, err
}

// start runs `runsc run` or `runsc restore`, which leaves the sandbox running and exits.
func (s *sandbox) start(ctx context.Context, verb string, args ...string) error {
	if err := s.writeBundle(verb == "run"); err != nil {
		return err
	}
	err := cmp.Or(jail.HideInherited(), s.reserve())
	if err != nil {
		return err
	}
	var stdio []*os.File
	for _, name := range []string{toGuestFile, fromGuestFile, consoleFile} {
		if err := unix.Mkfifo(s.path(name), 0o600); err != nil {
			return &os.PathError{Op: "mkfifo", Path: s.path(name), Err: err}
		}
		// Holding both ends, the guest never notices that the host is away.
		fifo, err := os.OpenFile(s.path(name), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		defer fifo.Close()
		stdio = append(stdio, fifo)
	}
	if s.console, err = watchConsole(s.dir, s.cell.Group); err != nil {
		return err
	}
	cmd := s.runsc(ctx, slices.Concat([]string{"--panic-log=" + consoleFile, verb, "--detach", "--bundle", s.path(runFolder)}, args)...)
	cmd.Env = []string{handoff.Cell{User: s.cell.User, OpenFiles: s.cell.Limits.OpenFiles, FileBytes: s.cell.Limits.FileBytes}.Variable()}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdio[0], stdio[1], stdio[2]
	// gVisor's kernel would keep this program's groups.
	cmd.SysProcAttr.Credential = &syscall.Credential{}
	// It must not go on to start a sandbox that the next server has found no trace of.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := jail.OnOwnThread(func() error {
		if err := cmp.Or(enterNewNetwork(), s.mountVolumes(ctx)); err != nil {
			return err
		}
		return s.withRoomForCheckpoint(func() error {
			return s.withAllCores(func() error { return s.runInCell(cmd) })
		})
	}); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil && cmd.Process == nil {
		s.console.kill()
		s.console = nil // which has nothing to add
		return fmt.Errorf("start %s: %w", Program, err)
	} else if err != nil {
		return errors.Join(fmt.Errorf("runsc %s: %w", verb, err), s.cell.Group.Kill())
	}
	if !s.cell.HasOwnUser() {
		return errors.New("gVisor's kernel does not run as the sandbox's own user")
	}
	return os.WriteFile(s.path(startedFile), nil, 0o600)
}
