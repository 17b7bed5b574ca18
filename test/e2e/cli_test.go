package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

type result struct {
	stdout, stderr string
	code           int
}

func prepare(t testing.TB, data datadir.Dir, argv ...string) *exec.Cmd {
	command := exec.CommandContext(bounded(t), argv[0], argv[1:]...)
	env, err := environmentFor(data, "HUTCH_DATA="+string(data), "HUTCH_LINGER=1s")
	check(t, err)
	command.Env = env
	return command
}

func finish(t testing.TB, command *exec.Cmd) result {
	t.Helper()
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		t.Error(err)
	}
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

func hutch(t testing.TB, data datadir.Dir, args ...string) result {
	t.Helper()
	return finish(t, prepare(t, data, append([]string{testhost.Program("hutch")}, args...)...))
}

func TestRunPassesBytesAndExitCodesThrough(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	equal(t, "a command", hutch(t, h.data, "run", "-e", "A=x,y", "--", "sh", "-c", `printf '\377%s' $A; printf err >&2; exit 9`),
		result{"\xffx,y", "err", 9})
	equal(t, "one with no dash", hutch(t, h.data, "run", "echo", "-n", "--user"), result{"--user", "", 0})
	equal(t, "one with its own dash", hutch(t, h.data, "run", "echo", "a", "--", "b"), result{"a -- b\n", "", 0})
	for args, want := range map[string]result{
		"--timeout 500ms -- sleep 600": {stderr: "timed out", code: 124},
		"--template nope -- true":      {stderr: "nope", code: 125},
		"--user nobody-here -- true":   {stderr: "nobody-here", code: 125},
		"--vcpu 0 -- true":             {stderr: "vcpu", code: 125},
		"--no-such-flag -- true":       {stderr: "--help", code: 125},
		"-- echo \xff":                 {stderr: "UTF-8", code: 125},
		"":                             {stderr: "usage", code: 125},
		"-- /etc/passwd":               {stderr: "/etc/passwd", code: 126},
		"-- no-such-program":           {stderr: "no-such-program", code: 127},
	} {
		got := hutch(t, h.data, append([]string{"run"}, strings.Fields(args)...)...)
		equal(t, args, result{stdout: got.stdout, code: got.code}, result{code: want.code})
		contains(t, args, got.stderr, want.stderr)
	}
	h.expectEmpty(t)
}

// interrupted ends a hutch, by a signal or else by closing its stdout, once that has had a line.
func interrupted(t *testing.T, data datadir.Dir, signal syscall.Signal, args ...string) (code int) {
	t.Helper()
	command := prepare(t, data, append([]string{testhost.Program("hutch")}, args...)...)
	stdout, err := command.StdoutPipe()
	check(t, err)
	check(t, command.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	check(t, err)
	if signal == syscall.SIGPIPE {
		check(t, stdout.Close())
	} else {
		check(t, command.Process.Signal(signal))
	}
	_ = command.Wait() // the code says it
	return command.ProcessState.ExitCode()
}

func TestAnInterruptionEndsTheCommand(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE} {
		equal(t, "run's exit code", interrupted(t, h.data, signal, "run", "--", "yes"), 128+int(signal))
		h.expectEmpty(t)
	}
	s := h.plain(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGPIPE} {
		equal(t, "exec's exit code", interrupted(t, h.data, signal, "exec", s.id, "--", "yes"), 128+int(signal))
		s.sh(t, "while pgrep -x yes; do sleep .1; done")
	}
}

func TestTheCLIStartsAServerThatExitsWhenIdle(t *testing.T) {
	data := testhost.Data(t)
	serverGone := func() bool {
		unlock, err := fsutil.TryLock(data.ServerLock())
		if err == nil {
			unlock()
		}
		return err == nil
	}
	ok := func(args ...string) string {
		t.Helper()
		got := hutch(t, data, args...)
		if got.code != 0 || got.stderr != "" {
			t.Errorf("hutch %s: %+v", args, got)
		}
		return got.stdout
	}
	var racers sync.WaitGroup
	for range 4 {
		racers.Go(func() { equal(t, "the list", ok("ls", "--json"), "[]\n") })
	}
	racers.Wait()

	id := strings.TrimSuffix(ok("create", "--name", "mine\x1b[2J", "--metadata", "team=a", "--lifetime", "1d"), "\n")
	ok("exec", id, "--user", "root", "--", "sh", "-c", "echo kept > /dev/shm/note")
	ok("pause", id)
	listing := ok("ls")
	contains(t, "the list", listing, id+"  paused")
	equal(t, "whether a name steers the terminal", strings.Contains(listing, "\x1b"), false)
	ok("wake", id)
	ok("suspend", id)
	eventually(t, "the server's exit", serverGone)

	equal(t, "exec in a suspended sandbox", ok("exec", id, "cat", "/dev/shm/note"), "kept\n")
	var described apiv1.Sandbox
	check(t, json.Unmarshal([]byte(ok("inspect", "--json", id)), &described))
	equal(t, "inspect", fmt.Sprint(described.State, " ", described.Metadata, described.Deadline != nil), "running map[team:a] true")
	contains(t, "inspect", ok("inspect", id), "team=a")

	// `hutch serve` takes over, with the sandbox.
	h := ownHost(t, data)
	remote := prepare(t, "/no/such/folder", testhost.Program("hutch"), "ls", "-q")
	remote.Env = append(remote.Env, "HUTCH_URL="+h.url, "HUTCH_TOKEN="+h.token)
	equal(t, "a client at HUTCH_URL", finish(t, remote), result{stdout: id + "\n"})
	removed := hutch(t, data, "rm", "sbx_"+unknownUUID, id)
	equal(t, "the exit code of rm", removed.code, 1)
	contains(t, "rm", removed.stderr, unknownUUID)
	h.expectEmpty(t)
}
