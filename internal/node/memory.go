package node

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/admission"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// measurementLife keeps a burst of creates from each reading every sandbox's cgroup.
const measurementLife = time.Second

// footprint is a resident's share of the host's memory. Only Node.usage touches it, which the queue serializes.
type footprint struct {
	sizeBytes, usedBytes int64
	measuredAt           time.Time
}

// AwaitRoom returns once the host has memory for one more sandbox. Parties take turns. Call started once the sandbox runs, or
// never will.
func (n *Node) AwaitRoom(ctx context.Context, party string, size runtime.Size) (started func(), err error) {
	return n.queue.Enter(ctx, party, int64(size.MemoryMiB)<<20)
}

func (n *Node) usage() (usage admission.Usage) {
	_, usage.SpareBytes, _ = admission.HostMemory() // Open has read it, and in doubt there is none
	n.mu.Lock()
	residents := slices.Collect(maps.Values(n.residents))
	n.mu.Unlock()
	for _, r := range residents {
		select {
		case <-r.machine.Done():
			continue
		default:
		}
		if time.Since(r.footprint.measuredAt) > measurementLife {
			r.footprint.usedBytes, r.footprint.measuredAt = r.machine.MemoryBytes(), time.Now()
		}
		usage.PromisedBytes += r.footprint.sizeBytes
		usage.UsedBytes += r.footprint.usedBytes
	}
	return usage
}
