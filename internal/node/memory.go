package node

import (
	"context"
	"maps"
	"path/filepath"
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

// Origin is a snapshot that a machine is to start from, or else a sandbox that is not in memory, or else a template.
type Origin struct {
	SandboxID  string `json:"sandbox_id,omitempty"`
	SnapshotID string `json:"snapshot_id,omitempty"`
	// DiscardMemory says that it will boot, whatever the origin has saved.
	DiscardMemory bool `json:"discard_memory,omitempty"`
}

// Demand asks for the room to start a machine.
type Demand struct {
	// Projects take turns.
	Project string `json:"project"`
	// SandboxID is empty until the sandbox is recorded.
	SandboxID string `json:"sandbox_id,omitempty"`
	Spec      Spec   `json:"spec"`
	From      Origin `json:"from"`
	// Selector has the labels that the node must have.
	Selector map[string]string `json:"selector,omitempty"`
}

// Room is one machine's.
type Room struct {
	// Take gives it to a recorded sandbox, before that is started.
	Take func(ctx context.Context, id string) error
	// Started is to be called once the sandbox runs, or never will.
	Started func()
}

// AwaitRoom returns once the host has memory for one more sandbox.
func (n *Node) AwaitRoom(ctx context.Context, d Demand) (*Room, error) {
	defer n.pools.reviewIfShort()
	started, err := n.queue.Enter(ctx, d.Project, int64(d.Spec.Size.MemoryMiB)<<20, n.restoredBytes(d.From))
	if err != nil {
		return nil, err
	}
	return &Room{Take: func(context.Context, string) error { return nil }, Started: started}, nil
}

// restoredBytes is what a runtime reads in at once. One that maps saved memory, as a VMM does, lists no files.
func (n *Node) restoredBytes(from Origin) (bytes int64) {
	if from.DiscardMemory || from == (Origin{}) {
		return 0
	}
	dir := n.dir(from.SandboxID)
	if from.SnapshotID != "" {
		dir = n.snapshots.path(from.SnapshotID)
	}
	manifest, _ := runtime.ReadManifest(filepath.Join(dir, runtime.SnapshotFolder)) // without one it will boot, or fail
	for _, fileBytes := range manifest.FileBytes {
		bytes += fileBytes
	}
	return bytes
}

// MemoryBytes is what a sandbox takes of the host's for itself alone.
func (n *Node) MemoryBytes(id string) int64 {
	if r := n.resident(id); r != nil {
		return r.machine.MemoryBytes()
	}
	return 0
}

func (n *Node) usage() (usage admission.Usage) {
	_, usage.SpareBytes, _ = admission.HostMemory() // Open has read it, and in doubt there is none
	usage.SpareBytes += n.pools.heldBytes.Load()    // which gives way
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
