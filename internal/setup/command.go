package setup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const maxErrorLines = 15

var credentialsPattern = regexp.MustCompile(`://[^/\s]*@`)

// command is a host program to run to its end.
type command struct {
	args   []string
	dir    string
	env    []string
	onLine func(string) // gets each line of standard error; may be nil
}

// run returns the standard output.
//
// The program is the first process of new PID and mount namespaces. When it ends or is killed, even by hutch's own
// death, the kernel ends all that it started and drops all that it mounted.
func (c command) run(ctx context.Context) (string, error) {
	cmd := exec.CommandContext(ctx, c.args[0], c.args[1:]...)
	cmd.Dir, cmd.Env = c.dir, append(baseEnvironment(), c.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Setsid: true, Pdeathsig: syscall.SIGKILL,
	}
	var stdout bytes.Buffer
	stderr := &lineWriter{onLine: c.onLine}
	cmd.Stdout, cmd.Stderr = &stdout, stderr
	// The death signal comes when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case err == nil:
		return stdout.String(), nil
	case errors.Is(err, syscall.EPERM):
		return "", errs.New(errs.Precondition,
			"cannot make namespaces for %s (%w): run as root, with CAP_SYS_ADMIN if in a container", c.args[0], err)
	}
	_, _ = io.WriteString(stderr, "\n")
	return "", errs.New(errs.Precondition, "%s failed (%w):\n%s", c.args[0], err, redact(strings.Join(stderr.last, "\n")))
}

// baseEnvironment passes on only the way to programs and to the network. Anything else could change the template.
func baseEnvironment() []string {
	env := []string{"LC_ALL=C.UTF-8", "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/usr/bin:/sbin:/bin"}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func redact(text string) string { return credentialsPattern.ReplaceAllString(text, "://") }

// lineWriter splits a stream into lines, and keeps the last few.
type lineWriter struct {
	onLine  func(string)
	partial string
	last    []string
}

func (w *lineWriter) Write(p []byte) (int, error) {
	lines := strings.Split(w.partial+string(p), "\n")
	w.partial = lines[len(lines)-1]
	for _, line := range lines[:len(lines)-1] {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		w.last = append(w.last[max(0, len(w.last)+1-maxErrorLines):], line)
		if w.onLine != nil {
			w.onLine(line)
		}
	}
	return len(p), nil
}
