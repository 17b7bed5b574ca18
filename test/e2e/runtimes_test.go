package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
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

// cgroups returns the host's folders for a live gVisor sandbox.
func (s sandbox) cgroups(t *testing.T) []string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(s.folder(), "run", "cgroups"))
	check(t, err)
	return strings.Split(string(text), "\n")
}

func TestTheHostHoldsGVisorToItsSize(t *testing.T) {
	s := sharedHost(t).on(t, "gvisor")
	groups := s.cgroups(t)
	setting := func(names ...string) (value string) {
		for _, folder := range groups {
			for _, name := range names {
				text, _ := os.ReadFile(filepath.Join(folder, name)) // each version of cgroups has one of the names
				value += strings.TrimSpace(string(text))
			}
		}
		return value
	}
	equal(t, "the processors", s.sh(t, "nproc"), "1")
	equal(t, "the quota", strings.TrimSuffix(setting("cpu.max", "cpu.cfs_quota_us"), " 100000"), "100000")
	equal(t, "the memory", setting("memory.max", "memory.limit_in_bytes"), strconv.Itoa(1280<<20))
	check(t, s.api.Delete(bounded(t), s.id))
	for _, folder := range groups {
		equal(t, "whether "+folder+" is left", fsutil.Exists(folder), false)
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
