package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func (h *host) status(t testing.TB) apiv1.Host {
	t.Helper()
	status, err := h.api.Host(bounded(t))
	check(t, err)
	return status
}

func TestTheHostDescribesItself(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor", "--memory-budget", "4096", "--overcommit", "2")
	h.call(t, http.MethodGet, "/v1/host", "").expect(t, http.StatusOK, "sandboxes", "map[]", "pools", "[]", "memory.committed_bytes", "0",
		"runtimes", "[map[default:true isolation:application-kernel runtime:gvisor sandboxes:0]]", "history.0.creates", "0", "history.0.create_p50_ms", "<nil>")

	h.plain(t)
	eventually(t, "a spare", func() bool {
		return slices.ContainsFunc(h.status(t).Pools, func(p apiv1.HostPool) bool { return p.Ready > 0 && p.Template == "base" && p.Runtime == "gvisor" })
	})
	other := h.project(t, "other").plain(t)
	check(t, other.api.Suspend(bounded(t), other.id))
	status := h.status(t)
	equal(t, "the sandboxes", fmt.Sprint(status.Sandboxes), "map[running:1 suspended:1]")
	equal(t, "the runtime's sandboxes", status.Runtimes[0].Sandboxes, 2)
	memory := status.Memory
	equal(t, "the budget and its overcommit", [2]int64{memory.BudgetBytes, memory.PromiseLimitBytes}, [2]int64{4 << 30, 8 << 30})
	equal(t, "the promised memory", memory.PromisedBytes, int64(other.describe(t).Size.MemoryMiB)<<20)
	if memory.CommittedBytes <= 0 || memory.CommittedBytes >= memory.PromisedBytes || status.Disk.FreeBytes <= 0 || status.Disk.FreeBytes > status.Disk.TotalBytes {
		t.Errorf("the capacity is %+v, %+v", memory, status.Disk)
	}
	equal(t, "the running ones in the last sample", status.History[len(status.History)-1].Running, 1)
	shown := h.cli(t, "status")
	contains(t, "the status", shown, "1 running, 1 suspended")
	contains(t, "the status", shown, "2 created, 1 of them from a pool")

	check(t, h.stop())
	h = ownHost(t, h.data, "--runtime", "qemu", "--qemu-accel", "tcg")
	check(t, h.api.In("other").Delete(bounded(t), other.id))
	status = h.status(t)
	equal(t, "the sandboxes after a restart", fmt.Sprint(status.Sandboxes), "map[running:1]")
	equal(t, "the runtimes", fmt.Sprint(status.Runtimes), "[{gvisor application-kernel false 1} {qemu emulated-vm true 0}]")
	contains(t, "the warnings", fmt.Sprint(status.Warnings), "not a security boundary")
}
