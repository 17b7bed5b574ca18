package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// launch is a command with its user, folder, environment and program worked out.
type launch struct {
	wire.Command
	account account.Account
	dir     string
	program string
	environ []string
}

func resolveLaunch(c wire.Command) (*launch, error) {
	if len(c.Argv) == 0 {
		return nil, fail(wire.ReasonProgramNotFound, "the command is empty")
	}
	user, dir, err := resolvePlace(c.User, c.Dir)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err != nil {
		return nil, fail(wire.ReasonBadDirectory, "cannot enter directory %q: %v", dir, errors.Unwrap(err))
	} else if !info.IsDir() {
		return nil, fail(wire.ReasonBadDirectory, "cannot enter directory %q: not a directory", dir)
	}
	env := map[string]string{"PATH": defaultPath, "HOME": user.Home, "USER": user.Name, "LOGNAME": user.Name}
	maps.Copy(env, c.Env)
	l := &launch{Command: c, account: user, dir: dir}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		l.environ = append(l.environ, name+"="+env[name])
	}
	l.program, err = findProgram(c.Argv[0], env["PATH"], dir)
	return l, err
}

// resolvePlace finds an account, and the folder that dir means to it.
func resolvePlace(userSpec, dir string) (account.Account, string, error) {
	user, err := account.Lookup(userSpec)
	if err != nil {
		return user, "", fail(wire.ReasonUnknownUser, "%v", err)
	}
	if dir == "" {
		// System accounts often name a home that does not exist.
		if _, err := os.Stat(user.Home); err != nil {
			return user, "/", nil //nolint:nilerr // the root stands in
		}
	}
	return user, within(user.Home, dir), nil
}

// within does not clean the path, since ".." after a symbolic link is the kernel's to resolve.
func within(dir, path string) string {
	switch {
	case path == "":
		return dir
	case filepath.IsAbs(path):
		return path
	default:
		return strings.TrimSuffix(dir, "/") + "/" + path
	}
}

// findProgram searches as a shell does: a file that cannot run is the answer only if no later one can.
func findProgram(name, searchPath, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return within(dir, name), nil
	}
	var unrunnable string
	for entry := range strings.SplitSeq(searchPath, ":") {
		candidate := within(within(dir, entry), name)
		if info, err := os.Stat(candidate); err != nil || info.IsDir() {
			continue
		} else if info.Mode()&0o111 != 0 {
			return candidate, nil
		}
		unrunnable = cmp.Or(unrunnable, candidate)
	}
	if unrunnable == "" {
		return "", fail(wire.ReasonProgramNotFound, "program %q not found in PATH (%s)", name, searchPath)
	}
	return unrunnable, nil
}

// start runs the program in a session of its own, with stdio as its standard files.
func (l *launch) start(at *berth, stdio [3]*os.File) (pid int, err error) {
	return at.forkExec(l, &syscall.ProcAttr{
		Dir:   l.dir,
		Env:   l.environ,
		Files: []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()},
		Sys: &syscall.SysProcAttr{
			Setsid:     true,
			Setctty:    l.Terminal != nil,
			Credential: &syscall.Credential{Uid: l.account.UID, Gid: l.account.GID, Groups: l.account.Groups},
		},
	})
}

// explain works out which step between fork and exec gave err.
func (l *launch) explain(err error) error {
	name := l.Argv[0]
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.ENOMEM):
		return fail(wire.ReasonTooManyProcesses, "the guest has no room for another process: %v", err)
	case errors.Is(err, fs.ErrPermission) && !l.mayEnterDir():
		return fail(wire.ReasonBadDirectory, "cannot enter directory %q as %s: permission denied", l.dir, l.account.Name)
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		if _, err := os.Stat(l.program); err == nil {
			return fail(wire.ReasonNotExecutable, "cannot run %q: its interpreter is missing", name)
		}
		return fail(wire.ReasonProgramNotFound, "program %q not found", name)
	case errors.Is(err, unix.E2BIG):
		return fail(wire.ReasonNotExecutable, "cannot run %q: Linux takes no argument of 128 KiB or more", name)
	default:
		return fail(wire.ReasonNotExecutable, "cannot run %q: %v", name, err)
	}
}

func (l *launch) mayEnterDir() bool {
	return nil == l.account.Do(func() error {
		_, err := os.Stat(l.dir + "/.")
		return err
	})
}
