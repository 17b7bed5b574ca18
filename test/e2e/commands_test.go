package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func TestOutputIsExact(t *testing.T) {
	s := sharedHost(t).plain(t)
	t.Run("a character split between writes", func(t *testing.T) {
		equal(t, "the output", s.sh(t, `printf '\342\202'; sleep .3; printf '\254'`), "€")
	})
	t.Run("a megabyte of Chinese", func(t *testing.T) {
		if s.sh(t, `python -c 'print("沙盒里的文字" * 60000)'`) != strings.Repeat("沙盒里的文字", 60000) {
			t.Error("the text differs")
		}
	})
	t.Run("random bytes", func(t *testing.T) {
		stdout, stderr, _ := s.exec(t, script("head -c 10M /dev/urandom > random; cat random; sha256sum < random >&2"))
		equal(t, "the digest", fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(stdout))), stderr)
	})
	t.Run("arguments and variables", func(t *testing.T) {
		const odd = "a b\n'\"$(id) `id` \\ * \u00e9 \U0001F407"
		stdout, _, _ := s.exec(t, apiv1.CreateCommandRequest{
			Command: []string{"sh", "-c", `printf '%s|%s|%s' "$1" "$2" "$ODD"`, "-", odd, ""}, Env: map[string]string{"ODD": odd},
		})
		equal(t, "the output", stdout, odd+"||"+odd)
	})
}

// stalledWriter takes nothing until it is released.
type stalledWriter struct {
	io.Writer
	released chan struct{}
}

func (w stalledWriter) Write(p []byte) (int, error) {
	<-w.released
	return w.Writer.Write(p)
}

func TestASlowReaderHoldsTheCommandBack(t *testing.T) {
	const lines = 20_000_000
	s := sharedHost(t).plain(t)
	got, want := sha256.New(), sha256.New()
	reader := stalledWriter{got, make(chan struct{})}
	var reading sync.WaitGroup
	reading.Go(func() {
		exit, err := s.api.Exec(bounded(t), s.id, script(fmt.Sprintf("touch begun; seq %d; touch ended; exit 3", lines)), reader, nil)
		if err != nil || exit.ExitCode != 3 || exit.OutputTruncated {
			t.Errorf("the command ended with %+v, %v", exit, err)
		}
	})
	// Other commands work meanwhile. seq has stalled once it writes nothing more.
	s.sh(t, `until [ -e begun ] && pid=$(pgrep -x seq); do sleep .1; done
		until [ "$before" = "$(grep wchar /proc/$pid/io)" ]; do before=$(grep wchar /proc/$pid/io); sleep 2; done; [ ! -e ended ]`)
	close(reader.released)
	for i, line := 1, []byte{}; i <= lines; i++ {
		line = append(strconv.AppendInt(line[:0], int64(i), 10), '\n')
		want.Write(line)
	}
	reading.Wait()
	equal(t, "the digest", fmt.Sprintf("%x", got.Sum(nil)), fmt.Sprintf("%x", want.Sum(nil)))
}

func TestUnreadOutputIsBoundedAndFlagged(t *testing.T) {
	s := sharedHost(t).plain(t)
	command := s.command(t, "echo first; until [ -e go ]; do sleep .1; done; head -c 40M /dev/zero; echo last; touch ended")
	stream := s.attach(t, command, "")
	_, lastID := output(stream.until(t, "stdout"))
	check(t, stream.Close())
	s.sh(t, "touch go; until [ -e ended ]; do sleep .1; done")

	events := s.attach(t, command, lastID).until(t, "")
	equal(t, "the events", names(events), "attached process_started resync_required stdout process_exited closed")
	equal(t, "output_truncated", last(events, "process_exited", "output_truncated"), "true")
	if text, _ := output(events); len(text) > 16<<20 || len(text) < 8<<20 || !strings.HasSuffix(text, "last\n") {
		t.Errorf("%d bytes were kept, ending in %q", len(text), text[max(0, len(text)-8):])
	}
}

func TestKeptOutputLeavesASmallSandboxItsMemory(t *testing.T) {
	s := sharedHost(t).create(t, apiv1.CreateSandboxRequest{Resources: &apiv1.Resources{MemoryMiB: new(128)}})
	for range 4 {
		stdout, _, _ := s.exec(t, script("head -c 16M /dev/zero"))
		equal(t, "the output's length", len(stdout), 16<<20)
	}
	if kib, _ := strconv.Atoi(s.sh(t, "echo $(($(cut -d' ' -f2 /proc/1/statm) * 4))")); kib == 0 || kib > 48<<10 {
		t.Errorf("the agent holds %d KiB", kib)
	}
}

func TestResuming(t *testing.T) {
	s := sharedHost(t).plain(t)
	command := s.command(t, "echo started >> count; for i in 1 2 3; do echo $i; sleep .2; done")
	events := s.attach(t, command, "").until(t, "")
	for i, e := range events {
		if e.id != "" {
			want, _ := output(events[i+1:])
			got, _ := output(s.attach(t, command, e.id).until(t, ""))
			equal(t, "the output after "+e.id, got, want)
		}
	}
	beyond := s.attach(t, command, "9223372036854775807").until(t, "")
	text, _ := output(beyond)
	equal(t, "after an ID beyond the output", beyond[2].name+" "+text, "resync_required 1\n2\n3\n")
	equal(t, "output_truncated", last(beyond, "process_exited", "output_truncated"), "false")
	equal(t, "its starts", s.sh(t, "cat count"), "started")
}

func TestANewStreamEndsTheOldOne(t *testing.T) {
	s := sharedHost(t).plain(t)
	command := s.command(t, "echo hi; sleep 600")
	old := s.attach(t, command, "")
	old.until(t, "stdout")
	s.attach(t, command, "").until(t, "stdout")
	equal(t, "why the old one ended", last(old.until(t, ""), "error", "details.0.value"), "superseded")
}

func TestTheOneRequestForm(t *testing.T) {
	s := sharedHost(t).plain(t)
	events := s.events(t, http.StatusCreated, http.MethodPost, s.path()+"/commands", `{"command":["echo","hi"]}`,
		"Accept", "text/event-stream").until(t, "")
	equal(t, "the events", names(events), "command attached process_started stdout process_exited closed")
	equal(t, "the handle", last(events, "command", "command.process_id"), last(events, "process_exited", "process_id"))
}

func TestARepeatOfTheOneRequestRunsNothingAgain(t *testing.T) {
	s := sharedHost(t).plain(t)
	ask := func(status int, key, body string) []event {
		return s.events(t, status, http.MethodPost, s.path()+"/commands", body, "Accept", "text/event-stream", "Idempotency-Key", s.id+key).until(t, "")
	}
	for range 2 {
		text, _ := output(ask(http.StatusCreated, "counts", `{"command":["sh","-c","echo ran >> count; cat count"]}`))
		equal(t, "the output", text, "ran\n")
		s.call(t, http.MethodPost, s.path()+"/commands", `{"command":["missing"]}`, "Accept", "text/event-stream", "Idempotency-Key", s.id+"fails").
			expect(t, http.StatusBadRequest, "details.0.value", "program_not_found")
	}
	equal(t, "its starts", s.sh(t, "cat count"), "ran")
}

// The agent keeps track of a command's children differently on each runtime.
func TestChildren(t *testing.T) { eachRuntime(t, children) }

func children(t *testing.T, runtimeName string) {
	s := sharedHost(t).on(t, runtimeName)
	t.Run("one in the background lives on, and holds nothing open", func(t *testing.T) {
		equal(t, "the output", s.sh(t, "sleep 3000 & echo hi"), "hi")
		equal(t, "the children", s.sh(t, "pgrep -cfx 'sleep 3000'"), "1")
	})
	t.Run("a timeout ends those in other sessions too", func(t *testing.T) {
		request := script("setsid sh -c 'sleep 6; touch /tmp/late' & echo x; sleep 99")
		request.Timeout = apiv1.Duration(3 * time.Second)
		stdout, _, exit := s.exec(t, request)
		equal(t, "the result", fmt.Sprint(stdout, exit.Status, " ", exit.ExitCode), "x\ntimed_out 124")
		s.sh(t, "! pgrep -fx 'sleep 6' && sleep 4 && [ ! -e /tmp/late ]")
	})
	t.Run("orphans are reaped", func(t *testing.T) {
		s.sh(t, "(sleep .1 &); (true &)")
		s.sh(t, "sleep .5; while ps -eo stat= | grep -q Z; do sleep .1; done")
	})
	t.Run("the agent outlives a signal", func(t *testing.T) {
		s.sh(t, "sudo sh -c 'for n in $(seq 64); do kill -$n 1; done'")
		equal(t, "the next command", s.sh(t, "echo well"), "well")
	})
	t.Run("a command ignores no signal", func(t *testing.T) {
		const ignored = "import signal as s; print([int(n) for n in s.valid_signals() - {s.SIGPIPE, s.SIGXFSZ} if s.getsignal(n) == s.SIG_IGN])"
		equal(t, "those besides Python's own", s.sh(t, "exec python3 -c '"+ignored+"'"), "[]")
	})
}

func TestUsersAndPlaces(t *testing.T) {
	h := sharedHost(t)
	s := h.create(t, apiv1.CreateSandboxRequest{Env: map[string]string{"A": "sandbox", "B": "sandbox"}})
	equal(t, "the default", s.sh(t, "echo $(id -un) $HOME $PWD $(sudo id -un); cat"), "user /home/user /home/user root")
	stdout, _, _ := s.exec(t, apiv1.CreateCommandRequest{
		Command: []string{"sh", "-lc", "echo $(id -un) $HOME $PWD $A $B"}, User: "root", Cwd: "/tmp", Env: map[string]string{"B": "command"},
	})
	equal(t, "the chosen", stdout, "root /root /tmp sandbox command\n")
	s.sh(t, "for program in bash python python3 pip git curl ps ip sudo; do command -v $program || exit; done; "+
		"[ -s /etc/ssl/certs/ca-certificates.crt ]")

	sudo := apiv1.CreateCommandRequest{Command: []string{"sudo", "true"}}
	_, stderr, _ := h.create(t, apiv1.CreateSandboxRequest{NoNewPrivileges: true}).exec(t, sudo)
	contains(t, "sudo in a sandbox with no_new_privileges", stderr, "no new privileges")
	sudo.NoNewPrivileges = true
	_, stderr, _ = s.exec(t, sudo)
	contains(t, "sudo in a command with no_new_privileges", stderr, "no new privileges")
	s.sh(t, "sudo true")
}

func TestCommandsThatCannotStart(t *testing.T) {
	s := sharedHost(t).plain(t)
	for _, c := range []struct {
		request       apiv1.CreateCommandRequest
		reason, named string
	}{
		{apiv1.CreateCommandRequest{Command: []string{"no-such-program"}}, "program_not_found", "no-such-program"},
		{apiv1.CreateCommandRequest{Command: []string{"/etc/passwd"}}, "program_not_executable", "/etc/passwd"},
		{apiv1.CreateCommandRequest{Command: []string{"true"}, User: "nobody-here"}, "unknown_user", "nobody-here"},
		{apiv1.CreateCommandRequest{Command: []string{"true"}, Cwd: "/no/such"}, "bad_directory", "/no/such"},
		{apiv1.CreateCommandRequest{Command: []string{"true"}, Cwd: "/root"}, "bad_directory", "/root"},
	} {
		command, err := s.api.CreateCommand(bounded(t), s.id, c.request)
		check(t, err)
		for range 2 { // the answer is kept
			_, err = command.Copy(bounded(t), nil, nil)
			equal(t, "the reason", refusal(err).Detail("reason"), c.reason)
			equal(t, "retryable", refusal(err).Retryable, false)
			contains(t, "the message", refusal(err).Message, c.named)
		}
	}
}

func TestUsageCoversChildren(t *testing.T) { eachRuntime(t, usageCoversChildren) }

func usageCoversChildren(t *testing.T, runtimeName string) {
	s := sharedHost(t).on(t, runtimeName)
	_, _, exit := s.exec(t, script(`sleep 1; python -c '
import time
held = b"x" * (100 << 20)
while time.process_time() < 1: pass'; true`))
	if u := exit.Usage; u.CPUTimeMS < 900 || u.WallTimeMS < u.CPUTimeMS+500 || u.PeakMemoryBytes < 100<<20 || u.PeakMemoryBytes > 200<<20 {
		t.Errorf("the usage is %+v", u)
	}
}

func TestManyCommandsAtOnce(t *testing.T) {
	s := sharedHost(t).plain(t)
	var commands sync.WaitGroup
	for i := range 24 {
		commands.Go(func() {
			var stdout strings.Builder
			exit, err := s.api.Exec(bounded(t), s.id, script(fmt.Sprintf("echo %d; exit %[1]d", i)), &stdout, nil)
			if err != nil || exit.ExitCode != i || stdout.String() != fmt.Sprintln(i) {
				t.Errorf("command %d printed %q and ended with %+v, %v", i, &stdout, exit, err)
			}
		})
	}
	commands.Wait()
}
