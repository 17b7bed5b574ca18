package verify

import (
	"fmt"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	// mostDescriptors is a little above what a process starts with.
	mostDescriptors = 70_000
	// deadlineGrace is for a busy host.
	deadlineGrace = 10 * time.Second
)

// hog holds that many MiB.
func hog(mebibytes int) apiv1.CreateCommandRequest {
	return asRoot(fmt.Sprintf("head -c %dM /dev/zero | tail -n 1 >/dev/null", mebibytes))
}

func memoryHog(t *trial) {
	s, neighbour := t.create(nil), t.create(nil)
	exit, err := t.API.Exec(t.ctx, s.ID, hog(3*memoryMiB), nil, nil)
	// On gVisor the host may end the whole sandbox first.
	if s.Isolation != string(runtime.IsolationAppKernel) || !strings.Contains(fmt.Sprint(refusal(err).Details), string(runtime.CauseOutOfMemory)) {
		t.check(err)
		t.expect(exit.ExitReason == apiv1.ExitReasonOutOfMemory, "a command that took %d MiB of %d ended with %v", 3*memoryMiB, memoryMiB, outcome{Exit: exit})
		s.expectWell("a hog")
	}
	neighbour.expectWell("a hog next door")
}

func forkStorm(t *trial) {
	const processes = 2*memoryMiB + 10
	s := t.create(nil)
	// They hold no program of their own, and so little memory.
	storm := asRoot(fmt.Sprintf("mkfifo /tmp/never; for i in $(seq %d); do true </tmp/never & done", processes))
	command, err := t.API.CreateCommand(t.ctx, s.ID, storm)
	t.check(err)
	exit, err := command.Copy(t.ctx, nil, nil)
	t.check(err)
	t.expect(exit.ExitReason == apiv1.ExitReasonProcessLimit, "a command that started %d processes ended with %v", processes, outcome{Exit: exit})
	t.check(t.API.Kill(t.ctx, s.ID, command.ID))
	t.within(deadlineGrace, func() bool {
		stats, err := t.API.Stats(t.ctx, s.ID)
		return err != nil || stats.PIDsCurrent < processes/10
	})
	s.expectWell("a fork storm")
}

func fullDisk(t *trial) {
	s := t.create(nil)
	got := s.exec(asRoot(fmt.Sprintf("mount -o remount,size=1g / 2>/dev/null; head -c %dM /dev/zero >/full", 2*diskMiB)))
	t.expect(got.ExitReason == apiv1.ExitReasonDiskFull, "writing %d MiB to a disk of %d ended with %v", 2*diskMiB, diskMiB, got)
	s.sh("rm /full; echo again >/full")
}

func exhaustedDescriptors(t *trial) {
	s := t.create(nil)
	_, first := s.begin(apiv1.CreateCommandRequest{Command: []string{"python3", "-uSc", fmt.Sprintf(`import os, time
try:
    for _ in range(%d): os.dup(0)
    print("no error")
except OSError as error: print(error.strerror)
time.sleep(600)`, mostDescriptors)}})
	t.expect(first == "Too many open files", "a process that opened %d descriptors got %s", mostDescriptors, first)
	s.expectWell("a process took all of its descriptors")
}

func commandLimits(t *trial) {
	s := t.create(nil)
	limited := func(request apiv1.CreateCommandRequest, limits apiv1.CommandLimits, want apiv1.ExitReason) {
		request.User, request.NoNewPrivileges, request.Limits = "", true, limits
		got := s.exec(request)
		t.expect(got.ExitReason == want, "a command that was to end as %s ended with %v", want, got)
	}
	limited(asRoot("seq 100"), apiv1.CommandLimits{OutputBytes: new(10)}, apiv1.ExitReasonOutputLimit)
	limited(asRoot("sleep 5 | sleep 5 | sleep 5"), apiv1.CommandLimits{Processes: new(2)}, apiv1.ExitReasonProcessLimit)
	limited(hog(memoryMiB/4), apiv1.CommandLimits{MemoryMiB: new(memoryMiB / 8)}, apiv1.ExitReasonOutOfMemory)
	limited(asRoot("timeout 60 sh -c 'while :; do :; done'"), apiv1.CommandLimits{CPUTime: apiv1.Duration(200 * time.Millisecond)}, apiv1.ExitReasonCPUTimeLimit)
}

func lingeringChild(t *trial) {
	s := t.create(nil)
	request := asRoot(`(setsid sh -c 'echo $$ >/tmp/child; exec sleep 600' &); sleep "$1"`)
	// The child has to be there by the timeout, however slow the guest is.
	for timeout := time.Second / 2; s.sh("cat /tmp/child 2>/dev/null || true") == ""; timeout *= 4 {
		request.Timeout, request.Command = apiv1.Duration(timeout), append(request.Command[:4], fmt.Sprint(4*timeout.Seconds()))
		got := s.exec(request)
		t.expect(got.Status == apiv1.ExitTimedOut, "a command outlasted its timeout, and ended with %v", got)
	}
	t.expect(t.within(deadlineGrace, func() bool { return s.exec(asRoot("kill -0 $(cat /tmp/child)")).ExitCode != 0 }),
		"a child outlived its command's timeout")
}

func lifetime(t *trial) {
	s := t.create(nil)
	s.begin(asRoot("echo busy; while :; do :; done"))
	t.check(t.API.Update(t.ctx, s.ID, apiv1.UpdateSandboxRequest{Lifetime: apiv1.Duration(time.Second)}))
	t.expect(t.within(deadlineGrace, func() bool {
		described, err := t.API.Sandbox(t.ctx, s.ID)
		return refusal(err).Code == apiv1.CodeNotFound || described.State == apiv1.StateDeleting
	}), "a sandbox with a second to live is still there after %s", deadlineGrace)
}
