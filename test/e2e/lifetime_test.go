package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func seconds(n time.Duration) apiv1.Duration { return apiv1.Duration(n * time.Second) }

func TestDeletingEndsAStreamWithAnError(t *testing.T) {
	s := sharedHost(t).plain(t)
	stream := s.attach(t, s.command(t, "echo hi; sleep 600"), "")
	stream.until(t, "stdout")
	check(t, s.api.Delete(bounded(t), s.id))
	events := stream.until(t, "")
	equal(t, "an exit", last(events, "process_exited", "type"), "")
	equal(t, "the error", last(events, "error", "retryable")+" "+last(events, "closed", "reason"), "false error")
	contains(t, "the error", last(events, "error", "message"), "was deleted")
	equal(t, "the processes left", machines(s.folder()), 0)
}

func TestAGuestThatEndsIsReported(t *testing.T) {
	for _, c := range []struct {
		key, reason, words string
		state              apiv1.SandboxState
	}{
		{"c", "guest_panic", "panicked", apiv1.StateFailed},
		{"o", "guest_powered_off", "powered off", apiv1.StateStopped},
	} {
		t.Run(c.reason, func(t *testing.T) {
			s := sharedHost(t).on(t, "qemu")
			bystander := s.begin(t, "echo kept > note; sync; echo ready; sleep 600")
			_, err := s.api.Exec(bounded(t), s.id, script("echo "+c.key+" | sudo tee /proc/sysrq-trigger; sleep 600"), nil, nil)
			_, otherErr := bystander.wait()
			contains(t, "the command's error", refusal(err).Message, c.words)
			contains(t, "the other command's error", refusal(otherErr).Message, c.words)
			described := s.describe(t)
			equal(t, "the state", described.State, c.state)
			equal(t, "the reason", described.Conditions[0].Reason, c.reason)
			equal(t, "whether it has a failure_code", described.FailureCode != nil, c.state == apiv1.StateFailed)
			equal(t, "the processes left", machines(s.folder()), 0)
			equal(t, "a pause", refusal(s.api.Pause(bounded(t), s.id)).Detail("state"), string(c.state))

			check(t, s.api.Wake(bounded(t), s.id, apiv1.WakeRequest{}))
			equal(t, "the file after a start from disk", s.sh(t, "cat note"), "kept")
		})
	}
}

func TestTheDeadlineEndsABusySandbox(t *testing.T) {
	s := sharedHost(t).create(t, apiv1.CreateSandboxRequest{Lifetime: seconds(6)})
	deadline := *s.describe(t).Deadline
	_, err := s.api.Exec(bounded(t), s.id, script("sleep 600"), nil, nil)
	contains(t, "the error", refusal(err).Message, "was deleted")
	if time.Now().Before(deadline) {
		t.Errorf("it ended before %s", deadline)
	}
	s.awaitState(t, apiv1.StateDeleted)
}

func TestIdleDeleteWaitsForCommands(t *testing.T) {
	s := sharedHost(t).create(t, apiv1.CreateSandboxRequest{IdleTimeout: seconds(2), IdleAction: apiv1.IdleDelete})
	equal(t, "a command that is longer than the timeout", s.sh(t, "sleep 4; echo done"), "done")
	s.awaitState(t, apiv1.StateDeleted) // asking is not using
}

func TestAnIdleSandboxIsSuspendedAndWakesWhenUsed(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--default-idle-timeout", "2s")
	never := h.create(t, apiv1.CreateSandboxRequest{AutoLifecycle: &apiv1.AutoLifecycle{}})
	paused := h.plain(t)
	check(t, h.api.Pause(bounded(t), paused.id))
	s := h.plain(t)
	pid := s.sh(t, "echo on disk > note; echo in memory > /dev/shm/note; sleep 600 & echo $!")
	s.awaitState(t, apiv1.StateSuspended)
	equal(t, "the processes left", machines(s.folder()), 0)
	time.Sleep(3 * time.Second) // long enough for a clock that stood still to show

	before := time.Now().Unix()
	clock, err := strconv.ParseInt(s.sh(t, "date +%s"), 10, 64)
	if err != nil || clock < before-1 || clock > time.Now().Unix()+1 {
		t.Errorf("the guest's time is %d (%v), and the host's was %d", clock, err, before)
	}
	equal(t, "what came back", s.sh(t, "cat note /dev/shm/note; pgrep -x sleep"), "on disk\nin memory\n"+pid)
	equal(t, "one with no idle timeout", never.describe(t).State, apiv1.StateRunning)

	// What the application paused, only the application wakes.
	paused.awaitState(t, apiv1.StateSuspended)
	h.call(t, http.MethodPost, paused.path()+"/commands", `{"command":["true"]}`).expect(t, http.StatusConflict)
}

func TestOperationsRunInOrder(t *testing.T) {
	s := sharedHost(t).plain(t)
	steps := [][2]string{
		{":pause", "paused"}, {":pause", "paused"}, {":suspend", "suspended"}, {":pause", "<nil>"},
		{":wake", "running"}, {":wake", "running"}, {":suspend", "suspended"}, {":suspend", "suspended"},
	}
	var ids []string
	for _, step := range steps {
		ids = append(ids, s.call(t, http.MethodPost, s.path()+step[0], "", "Prefer", "wait=0").get("operation_id"))
	}
	for i, step := range steps {
		s.call(t, http.MethodGet, "/v1/operations/"+ids[i], "", "Prefer", "wait").expect(t, http.StatusOK, "result.state", step[1])
	}
	s.call(t, http.MethodGet, "/v1/operations/"+ids[3], "").expect(t, http.StatusOK, "state", "failed", "terminal_error_code", "conflict")
}

func TestMemoryThatCannotBeRestored(t *testing.T) { eachRuntime(t, memoryThatCannotBeRestored) }

func memoryThatCannotBeRestored(t *testing.T, runtimeName string) {
	s := sharedHost(t).on(t, runtimeName)
	s.sh(t, "echo kept > note")
	check(t, s.api.Suspend(bounded(t), s.id))
	memory := "memory"
	if runtimeName == "gvisor" {
		memory = "pages.img"
	}
	check(t, os.Truncate(filepath.Join(s.folder(), "snapshot", memory), 4096))
	contains(t, "the error", refusal(s.api.Wake(bounded(t), s.id, apiv1.WakeRequest{})).Message, "discard_memory")
	equal(t, "the state", s.describe(t).State, apiv1.StateSuspended)
	check(t, s.api.Wake(bounded(t), s.id, apiv1.WakeRequest{DiscardMemory: true}))
	equal(t, "the file", s.sh(t, "cat note"), "kept")
}

func TestSandboxesAreFreshAndApart(t *testing.T) { eachRuntime(t, freshAndApart) }

func freshAndApart(t *testing.T, runtimeName string) {
	h := sharedHost(t)
	a, b := h.on(t, runtimeName), h.on(t, runtimeName)
	for _, draw := range []string{"uname -n", "od -An -N16 -tx1 /dev/urandom", "cat /proc/sys/kernel/random/boot_id"} {
		if first := a.sh(t, draw); first == b.sh(t, draw) {
			t.Errorf("`%s` gives both %q", draw, first)
		}
	}
	a.sh(t, "touch mine")
	b.sh(t, "[ ! -e mine ]")
}
