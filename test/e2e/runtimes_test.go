package e2e

import (
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// withoutVMs leaves a server gVisor alone, whatever the host has.
var withoutVMs = []string{"--runtime", "auto", "--firecracker", "/no/firecracker", "--qemu", "/no/qemu"}

func TestAutoSaysWhatItChoseAndWhy(t *testing.T) {
	h := ownHost(t, testhost.Data(t), withoutVMs...)
	for _, name := range []string{"", "auto", "gv"} {
		described := h.on(t, name).describe(t)
		equal(t, "the runtime for "+name, described.Runtime+" "+described.Isolation, "gvisor application-kernel")
	}
	equal(t, "the lines about the choice", strings.Count(h.log.String(), "auto chose gvisor (application-kernel), because "), 1)
	contains(t, "the log", h.log.String(), "qemu (vm): /no/qemu is not installed")
}

func TestRequiredIsolationRefusesAnythingWeaker(t *testing.T) {
	data := testhost.Data(t)
	h := ownHost(t, data, "--firecracker", "/no/firecracker", "--qemu-accel", "tcg", "--require-isolation", "application-kernel",
		"--runtime-alias", "fc=gvisor")
	for _, c := range []struct{ runtime, isolation, words string }{
		{"gvisor", "vm", "gvisor (application-kernel) has less"},
		{"fc", "vm", "gvisor (application-kernel) has less"},
		{"auto", "vm", "no runtime with the isolation vm works"},
		{"qemu", "", "qemu (emulated-vm) has less"},
		{"qemu", "emulated-vm", "qemu (emulated-vm) has less"}, // a request cannot lower the server's floor
	} {
		_, err := h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: "base", Runtime: c.runtime, RequireIsolation: c.isolation})
		equal(t, c.runtime+"'s reason", refusal(err).Detail("reason"), "runtime_unavailable")
		contains(t, c.runtime+"'s error", refusal(err).Message, c.words)
	}
	_, err := h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: "base", RequireIsolation: "strong"})
	contains(t, "an unknown isolation", refusal(err).Message, "application-kernel")
	h.expectEmpty(t)
	enough := h.create(t, apiv1.CreateSandboxRequest{Runtime: "auto", RequireIsolation: "application-kernel"})
	equal(t, "the runtime that is strong enough", enough.describe(t).Runtime, "gvisor")

	refused := hutch(t, testhost.Data(t), append([]string{"serve", "--listen", "127.0.0.1:0", "--require-isolation", "vm"}, withoutVMs...)...)
	equal(t, "the exit code of a server with no VMs", refused.code, 1)
	contains(t, "its error", refused.stderr, "no runtime with the isolation vm works")
}

// A reboot ends the server and every machine, with no word to either.
func TestAfterTheHostRestarts(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	vm, suspendedVM, lost, suspended := h.on(t, "qemu"), h.on(t, "qemu"), h.on(t, "gvisor"), h.on(t, "gvisor")
	for _, s := range []sandbox{vm, suspendedVM, suspended} {
		s.sh(t, "echo on disk >note; sync; echo in memory >/dev/shm/note")
	}
	h.cli(t, "suspend", suspendedVM.id, suspended.id)
	h.kill()
	for _, s := range []sandbox{vm, lost} {
		check(t, cellOf(t, s.folder()).Group.Destroy())
	}
	h.again(t)
	equal(t, "why the VM has stopped", vm.awaitState(t, apiv1.StateStopped).Conditions[0].Reason, "machine_lost")
	equal(t, "why gVisor has failed", lost.awaitState(t, apiv1.StateFailed).Conditions[0].Reason, "files_lost")
	h.cli(t, "wake", vm.id, suspendedVM.id, suspended.id)
	for s, want := range map[sandbox]string{vm: "on disk", suspendedVM: "on disk\nin memory", suspended: "on disk\nin memory"} {
		equal(t, "the files", s.sh(t, "cat note /dev/shm/note || true"), want)
	}
}

func TestGVisorDoesNotStartASandboxThatLostItsFiles(t *testing.T) {
	s := sharedHost(t).on(t, "gvisor")
	// Only as root, and with a signal that `kill` cannot send it, can a guest end its agent.
	_, err := s.api.Exec(bounded(t), s.id, script(`sudo python -c 'import ctypes; ctypes.CDLL(None).syscall(234, 1, 1, 9)'; sleep 600`), nil, nil)
	contains(t, "the command's error", refusal(err).Message, "ended unexpectedly")
	s.awaitState(t, apiv1.StateFailed)
	equal(t, "the processes left", machines(s.folder()), 0)
	contains(t, "a wake", refusal(s.api.Wake(bounded(t), s.id, apiv1.WakeRequest{})).Message, "files were lost")
}
