package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/runtimetest"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func cellOf(t *testing.T, dir string) *jail.Cell {
	t.Helper()
	cell, err := runtime.Cell(dir)
	check(t, err)
	return cell
}

func expectFreed(t *testing.T, cell *jail.Cell) {
	t.Helper()
	equal(t, "what is left of a jail", fmt.Sprint(cell.Remains()), "[]")
}

func TestSandboxesOfTwoServersHaveJailsOfTheirOwn(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		// Go does not keep such a descriptor from the server.
		inherited, err := syscall.Open(filepath.Join(t.TempDir(), "inherited"), syscall.O_CREAT|syscall.O_WRONLY, 0o600)
		check(t, err)
		first := jail.DefaultUsers.Last + 1 + 2*os.Getpid()
		args := []string{"--runtime", runtimeName, "--jail-users", jail.Users{First: first, Last: first + 1}.String()}
		one, other := ownHost(t, testhost.Data(t), args...), ownHost(t, testhost.Data(t), args...)
		check(t, syscall.Close(inherited))

		a := one.plain(t)
		one.kill()
		b := other.plain(t)
		_, err = other.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: apiv1.DefaultTemplate})
		contains(t, "a third sandbox's error", refusal(err).Message, "--jail-users")
		a.host = one.again(t)

		cells := []*jail.Cell{cellOf(t, a.folder()), cellOf(t, b.folder())}
		equal(t, "the sum of the two users", cells[0].User+cells[1].User, first+first+1)
		mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", other.process.Process.Pid))
		check(t, err)
		equal(t, "whether the server sees a jail's mount", strings.Contains(string(mounts), "hutch-users") || strings.Contains(string(mounts), b.id), false)
		for i, s := range []sandbox{a, b} {
			equal(t, "the processors", s.sh(t, "nproc"), "1")
			runtimetest.ExpectConfined(t, s.folder())
			equal(t, "what the jail holds", len(cells[i].Remains()), 1+len(cells[i].Group))
			memoryMiB := int64(1280)
			if runtime.Isolation(s.describe(t).Isolation) == runtime.IsolationEmulatedVM {
				memoryMiB += 256
			}
			equal(t, "the memory", cells[i].Group.Limits().MemoryBytes, memoryMiB<<20)
			check(t, s.api.Delete(bounded(t), s.id))
			expectFreed(t, cells[i])
		}
	})
}

func TestAStartSweepsTheJailsThatAKillLeft(t *testing.T) {
	data := testhost.Data(t)
	check(t, os.RemoveAll(data.BootSnapshots()))
	h := ownHost(t, data, "--runtime", "qemu")
	doctor := prepare(t, data, testhost.Program("hutch"), "doctor", "--qemu-accel", "tcg")
	check(t, doctor.Start())
	awaitVMM := func(pattern string) (cell *jail.Cell) {
		eventually(t, "a VMM in "+pattern, func() bool {
			dirs, _ := filepath.Glob(pattern)
			return slices.ContainsFunc(dirs, func(dir string) bool {
				cell, _ = runtime.Cell(dir)
				return cell != nil && cell.VMM != nil
			})
		})
		return cell
	}
	probing := awaitVMM(data.Probes() + "/guest-*")
	_, _ = doctor.Process.Kill(), doctor.Wait()
	h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`, "Prefer", "wait=0")
	booting := awaitVMM(data.BootSnapshots() + "/.tmp-*")
	h.kill()

	check(t, os.Remove(data.Database())) // so that the next server does not boot the template after all
	h.again(t)
	expectFreed(t, probing)
	expectFreed(t, booting)
}
