package node

import (
	"cmp"
	"os"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// Capacity fills in what a node knows of its host. A figure that cannot be read is 0.
func (n *Node) Capacity() apiv1.Host {
	var system unix.Sysinfo_t
	var disk unix.Statfs_t
	_, _ = unix.Sysinfo(&system), unix.Statfs(string(n.data), &disk)
	queue := n.queue.Report()
	return apiv1.Host{
		CPUs: goruntime.NumCPU(), Waiting: queue.Waiting, Pools: n.pools.list(),
		Disk: apiv1.HostDisk{TotalBytes: int64(disk.Blocks) * disk.Bsize, FreeBytes: int64(disk.Bavail) * disk.Bsize},
		Memory: apiv1.HostMemory{
			TotalBytes: int64(system.Totalram) * int64(system.Unit), BudgetBytes: queue.BudgetBytes, CommittedBytes: queue.CommittedBytes,
			AvailableBytes: queue.RoomBytes, PoolsBytes: n.pools.heldBytes.Load(),
			PromisedBytes: queue.PromisedBytes, PromiseLimitBytes: queue.PromiseLimitBytes,
		},
	}
}

// DefaultRuntime starts no probe, and so may not know.
func (n *Node) DefaultRuntime() (_ runtime.Kind, known bool) { return n.runtimes.KnownDefault() }

func (p *pools) list() []apiv1.HostPool {
	listed, now := []apiv1.HostPool{}, time.Now()
	p.mu.Lock()
	for spec, pool := range p.bySpec {
		listed = append(listed, apiv1.HostPool{
			Template: pool.template, TemplateDigest: spec.TemplateDigest, Runtime: spec.Runtime.Name, Size: apiv1.Size(spec.Size),
			Ready: len(pool.ready), Wanted: pool.wanted(now),
		})
	}
	p.mu.Unlock()
	slices.SortFunc(listed, func(a, b apiv1.HostPool) int {
		return cmp.Or(cmp.Compare(a.Template, b.Template), cmp.Compare(a.TemplateDigest, b.TemplateDigest), cmp.Compare(a.Runtime, b.Runtime),
			a.VCPU-b.VCPU, a.MemoryMiB-b.MemoryMiB, a.DiskMiB-b.DiskMiB)
	})
	return listed
}

// CPUTicks counts the time of all the host's processors since it booted.
type CPUTicks struct{ Busy, All int64 }

// ReadCPUTicks gives the zero value if it cannot.
func ReadCPUTicks() CPUTicks {
	text, _ := os.ReadFile("/proc/stat")
	return parseCPUTicks(string(text))
}

func parseCPUTicks(stat string) (ticks CPUTicks) {
	// The columns after steal are guests' time, which is in the first two as well.
	const idle, waitingForDisk, steal = 4, 5, 8
	line, _, _ := strings.Cut(stat, "\n")
	for column, field := range strings.Fields(line) {
		count, err := strconv.ParseInt(field, 10, 64)
		if err != nil || column > steal {
			continue
		} else if ticks.All += count; column != idle && column != waitingForDisk {
			ticks.Busy += count
		}
	}
	return ticks
}
