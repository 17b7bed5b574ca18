package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// hog holds that many MiB. It is not Python, which starts slowly under emulation.
func hog(mebibytes int) string {
	return fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=%dM count=1 status=none", mebibytes)
}

// TestACommandsLimitsEachHaveAVerdict also runs on Firecracker.
func TestACommandsLimitsEachHaveAVerdict(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		s := sharedHost(t).on(t, runtimeName)
		memory, processes, printed := apiv1.CommandLimits{MemoryMiB: new(64)}, apiv1.CommandLimits{Processes: new(4)}, apiv1.CommandLimits{OutputBytes: new(5)}
		// Within an emulated host, just starting a program takes most of a second.
		_, _, idle := s.exec(t, script("sleep 0"))
		allowed := time.Duration(300+3*idle.Usage.CPUTimeMS) * time.Millisecond
		cpuTime := apiv1.CommandLimits{CPUTime: apiv1.Duration(allowed)}
		for _, c := range []struct {
			limits       apiv1.CommandLimits
			script, want string
		}{
			{memory, hog(32) + "; echo fits", "fits\n0 "},
			{apiv1.CommandLimits{MemoryMiB: new(12)}, "true", "0 "}, // less than the agent has
			{memory, hog(128) + "; true", "137 out_of_memory"},
			{apiv1.CommandLimits{}, hog(128), "0 "},
			{cpuTime, fmt.Sprint("sleep ", 1.2*allowed.Seconds()), "0 "},
			{cpuTime, "setsid sh -c 'while :; do :; done' & sleep 600", "137 cpu_time_limit"},
			{processes, "sleep .3 & sleep .3 & sleep .3 & wait; true; /bin/true", "0 "},
			{processes, "for i in 1 2 3 4; do sleep 600 & done; wait", "137 process_limit"},
			{processes, "for i in 1 2 3 4; do sleep 600 & done", "137 process_limit"},
			{
				apiv1.CommandLimits{MemoryMiB: new(80), Processes: new(1)}, // on gVisor one fork passes both
				`exec python3 -c 'import os, time; held = b"x" * (40 << 20); os.fork(); time.sleep(600)'`, "137 process_limit",
			},
			{printed, "echo 1234; exit 3", "1234\n3 "},
			{printed, "echo 12345", "12345137 output_limit"},
			{printed, "yes", "y\ny\ny137 output_limit"},
			{printed, "setsid sleep 600 &", "0 "},
		} {
			request := script(c.script)
			request.Limits = c.limits
			stdout, _, exit := s.exec(t, request)
			equal(t, c.script, fmt.Sprint(stdout, exit.ExitCode, " ", exit.ExitReason), c.want)
		}
		// The agent reads only so far ahead of a stream, so the last of this stays in the pipe.
		unread := script("head -c 132K /dev/zero; sleep .2; echo 1; sleep .2; echo 234")
		unread.Detach, unread.Limits.OutputBytes = true, new(132<<10+4)
		detached, err := s.api.CreateCommand(bounded(t), s.id, unread)
		check(t, err)
		var process apiv1.Process
		eventually(t, "a detached command's exit", func() bool {
			process, err = s.api.Process(bounded(t), s.id, detached.ID)
			return err != nil || process.ExitCode != nil
		})
		equal(t, "its first verdict", process.ExitReason, apiv1.ExitReasonOutputLimit)
		eventually(t, "the end of all that they started", func() bool { return s.sh(t, "pgrep -c sleep || true") == "0" })
		shown, _ := output(s.open(t, s.session(t, "terminal", `{"command":["echo","long"],"limits":{"output_bytes":2}}`)).until(t, "closed"))
		equal(t, "a terminal", shown, "lo")
		for _, path := range []string{"/v1/run", s.path() + "/commands", s.path() + "/terminal-sessions"} {
			s.call(t, http.MethodPost, path, `{"command":["true"],"limits":{"memory":64}}`).expect(t, http.StatusUnprocessableEntity, "details.0.value", "limits")
		}
		equal(t, "the CLI", hutch(t, s.data, "exec", "--max-output", "2", s.id, "--", "echo", "long"),
			result{code: 137, stdout: "lo", stderr: "hutch: the command printed more than its limit\n"})
	})
}

// TestTheSmallestSandboxOutlivesItsLimits also runs on Firecracker.
func TestTheSmallestSandboxOutlivesItsLimits(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		s := sharedHost(t).create(t, apiv1.CreateSandboxRequest{Runtime: runtimeName, Resources: &apiv1.Resources{MemoryMiB: new(128), DiskMiB: new(1)}})
		for _, c := range []struct{ script, reason string }{
			{"tail /dev/zero", "out_of_memory"},
			{"cat /dev/zero >full", "disk_full"},
			{"rm full; false", ""},
			{"while :; do sleep 600 & done", "process_limit"},
		} {
			command, err := s.api.CreateCommand(bounded(t), s.id, script(c.script))
			check(t, err)
			exit, err := command.Copy(bounded(t), nil, nil)
			check(t, err)
			if exit.ExitCode == 0 || string(exit.ExitReason) != c.reason {
				t.Errorf("%s ended with %+v", c.script, exit)
			}
			check(t, s.api.Kill(bounded(t), s.id, command.ID))
			eventually(t, "a command after "+c.script, func() bool {
				exit, err := s.api.Exec(bounded(t), s.id, script("/bin/true"), nil, nil)
				return err == nil && exit.ExitCode == 0
			})
		}
	})
}

func TestRatesReachTheHost(t *testing.T) {
	h := sharedHost(t)
	s := sandbox{h, h.cli(t, "create", "--runtime", "qemu", "--milli-cpu", "900", "--disk-rate", "50000000", "--disk-ops", "900")}
	defer h.cli(t, "rm", s.id)
	equal(t, "the quota", cellOf(t, s.folder()).Group.Limits().MilliCPU, 900)
	kept, err := runtime.ReadLimits(s.folder())
	check(t, err)
	equal(t, "the machine's limits", kept, runtime.Limits{MilliCPU: 900, DiskBytesPerSecond: 50000000, DiskOpsPerSecond: 900})
	equal(t, "those that it shows", runtime.Limits(s.describe(t).Resources.Rates), kept)
	h.call(t, http.MethodGet, s.path()+"/stats", "").expect(t, 200, "cpu_max", "90000 100000")
	contains(t, "a disk rate on gVisor", hutch(t, h.data, "create", "--runtime", "gvisor", "--disk-ops", "900").stderr, "cannot limit a disk's rate")
	contains(t, "a tiny quota", hutch(t, h.data, "create", "--milli-cpu", "1").stderr, "resources.milli_cpu: must be between")
}

func TestAFullHostQueuesAndThenRefuses(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor", "--memory-budget", "1024", "--overcommit", "2", "--queue-wait", "1s")
	create := func(fields string) reply {
		return h.wait(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"`+fields+`}`)
	}
	first, second := h.plain(t), h.plain(t)
	refused := h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`).expect(t, 503, "code", "capacity_unavailable")
	equal(t, "whether it says when to try again", refused.header.Get("Retry-After") != "", true)
	h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"none"}`).expect(t, 404)
	h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base","resources":{"memory_mib":2048}}`).expect(t, 412)

	h.cli(t, "suspend", first.id)
	third := sandbox{h, create("").get("sandbox_id")}
	contains(t, "a wake", hutch(t, h.data, "wake", first.id).stderr, "the host's memory is full")
	equal(t, "its state then", first.describe(t).State, apiv1.StateSuspended)
	h.cli(t, "rm", third.id)

	// Now the sizes would fit, and the memory in use does not.
	second.begin(t, `exec python -c 'import time; held = b"x" * (900 << 20); print("held", flush=True); time.sleep(600)'`)
	time.Sleep(time.Second) // for which a measurement holds
	h.call(t, http.MethodPost, "/v1/run", `{"command":["true"]}`).expect(t, 503)
	check(t, h.stop())
	h = ownHost(t, h.data, "--runtime", "gvisor", "--memory-budget", "1024", "--queue-wait", "1h")
	waking := h.call(t, http.MethodPost, first.path()+":wake", "", "Prefer", "wait=1")
	equal(t, "whether a wake waits", waking.get("operation.state") != "succeeded", true)
	h.cli(t, "rm", second.id)
	check(t, h.api.Wait(bounded(t), apiv1.Accepted{OperationID: waking.get("operation_id")}))
	h.cli(t, "rm", first.id)
	h.expectEmpty(t)
}

func TestNothingWaitsInTheQueueInVain(t *testing.T) {
	flags := []string{"--runtime", "gvisor", "--memory-budget", "1024", "--overcommit", "1", "--queue-wait", "1h"}
	h := ownHost(t, testhost.Data(t), flags...)
	var asleep [2]sandbox
	for i := range asleep {
		asleep[i] = h.plain(t)
		h.cli(t, "suspend", asleep[i].id)
	}
	full := h.plain(t)
	h.call(t, http.MethodPatch, "/v1/projects/default", `{"quota":{"sandboxes":3}}`).expect(t, http.StatusOK)
	h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`).expect(t, http.StatusTooManyRequests)
	for _, s := range asleep {
		h.call(t, http.MethodPost, s.path()+":wake", "", "Prefer", "respond-async")
		s.awaitState(t, apiv1.StateRestoring)
	}
	h.cli(t, "rm", asleep[0].id)

	began := time.Now()
	check(t, h.stop())
	equal(t, "whether the server stopped without using up its grace", time.Since(began) < 9*time.Second, true)
	h = ownHost(t, h.data, flags...)
	h.cli(t, "rm", full.id)
	sandbox{h, asleep[1].id}.awaitState(t, apiv1.StateRunning)
	h.cli(t, "rm", asleep[1].id)
}
