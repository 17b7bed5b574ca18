// Package node runs this host's sandboxes. It keeps no records: a sandbox is its folder, and the process that lives there.
//
// The caller serializes the calls that change one sandbox. Each of them may be repeated, also after a crash in its midst.
//
// Lock order: a snapshot's, then resident.gate or the queue's lock, then Node.mu. pools.mu is held with no other.
// Only the gate is held across a call to a guest.
package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/admission"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// State is what a sandbox's machine is doing.
type State int

// The states.
const (
	Stopped State = iota // only the disk is left
	Running
	Paused
	Suspended
)

// Status is a sandbox as the node sees it.
type Status struct {
	State State `json:"state"`
	// Ending says why a Stopped machine ended, if the node saw that.
	Ending *runtime.Ending `json:"ending,omitempty"`
}

// Spec is what a sandbox's machine is made from.
type Spec struct {
	TemplateDigest string          `json:"template_digest"`
	Runtime        runtime.Kind    `json:"runtime"`
	Size           runtime.Size    `json:"size"`
	Limits         runtime.Limits  `json:"limits,omitzero"`
	Volumes        runtime.Volumes `json:"volumes,omitzero"`
}

// Memory is the operator's settings for it.
type Memory struct {
	admission.Options
	// PoolBytes is what warm pools may hold. Without it they have DefaultPoolShare.
	PoolBytes *int64
}

// Node is safe for concurrent use.
type Node struct {
	data      datadir.Dir
	runtimes  *catalog.Catalog
	templates *image.Store
	boots     *bootCache
	snapshots *shelf
	pools     *pools
	gateways  *gateway.Host
	queue     *admission.Queue
	log       *slog.Logger

	endings  chan string
	closing  chan struct{}
	watchers sync.WaitGroup

	mu        sync.Mutex
	residents map[string]*resident
	ended     map[string]runtime.Ending
	networks  map[string]*network
}

// Open clears away what an interrupted node left half made. Recover then takes over the sandboxes.
func Open(
	ctx context.Context, data datadir.Dir, runtimes *catalog.Catalog, gateways *gateway.Host, memory Memory, log *slog.Logger,
) (*Node, error) {
	hostBytes, _, err := admission.HostMemory()
	for _, folder := range []string{data.Sandboxes(), data.BootSnapshots(), data.Snapshots(), data.Spares(), data.Volumes()} {
		err = errors.Join(err, os.MkdirAll(folder, 0o700))
	}
	if err != nil {
		return nil, err
	}
	templates := image.NewStore(data.Templates())
	n := &Node{
		data: data, runtimes: runtimes, templates: templates, gateways: gateways, log: log,
		boots:     newBootCache(data.BootSnapshots(), templates, gateways, log),
		snapshots: &shelf{dir: data.Snapshots(), locks: map[string]*shelfLock{}},
		networks:  map[string]*network{},
		endings:   make(chan string),
		closing:   make(chan struct{}),
		residents: map[string]*resident{},
		ended:     map[string]runtime.Ending{},
	}
	memory.BudgetBytes = cmp.Or(memory.BudgetBytes, hostBytes)
	n.pools = newPools(n, *cmp.Or(memory.PoolBytes, new(int64(DefaultPoolShare*float64(memory.BudgetBytes)))))
	n.queue = admission.New(memory.Options, n.usage)
	return n, n.sweepCaches(ctx)
}

// Close lets go of the sandboxes, which run on. No call that changes one may be under way.
func (n *Node) Close() {
	close(n.closing)
	n.pools.close()
	n.boots.close()
	n.watchers.Wait()
	n.mu.Lock()
	residents := n.residents
	n.residents = map[string]*resident{}
	n.mu.Unlock()
	for _, r := range residents {
		r.disconnect()
		r.unplug()
		r.machine.Release()
	}
}

// Endings delivers the ID of each sandbox whose machine ends by itself.
func (n *Node) Endings() <-chan string { return n.endings }

// Templates is the node's store of them.
func (n *Node) Templates() *image.Store { return n.templates }

// ChooseRuntime finds the runtime that serves a name, or the default one for "". Only a cluster has a use for the selector.
func (n *Node) ChooseRuntime(ctx context.Context, name, isolation string, _ map[string]string) (runtime.Kind, error) {
	chosen, err := n.runtimes.ChooseAtLeast(ctx, name, isolation)
	if err != nil {
		return runtime.Kind{}, err
	}
	return chosen.Kind(), nil
}

// Status describes a sandbox that no call is changing. It never fails.
func (n *Node) Status(_ context.Context, id string) (Status, error) { return n.status(id), nil }

func (n *Node) status(id string) Status {
	r := n.resident(id)
	n.mu.Lock()
	ending, ended := n.ended[id]
	n.mu.Unlock()
	switch {
	case r != nil && r.paused.Load():
		return Status{State: Paused}
	case r != nil:
		return Status{State: Running}
	case runtime.Suspended(n.dir(id)):
		return Status{State: Suspended}
	case ended:
		return Status{State: Stopped, Ending: &ending}
	case !n.runtimes.Sweeper(n.dir(id)).HasFiles(n.dir(id)):
		return Status{State: Stopped, Ending: &runtime.Ending{Cause: runtime.CauseFilesLost}}
	default:
		return Status{State: Stopped}
	}
}

// Guest returns the agent of a running sandbox, or guest.ErrDisconnected.
func (n *Node) Guest(ctx context.Context, id string) (*guest.Client, error) {
	r := n.resident(id)
	if r == nil {
		return nil, guest.ErrDisconnected
	}
	return r.guest(ctx)
}

func (n *Node) dir(id string) string { return filepath.Join(n.data.Sandboxes(), id) }

// resident returns the sandbox's live machine, or nil.
func (n *Node) resident(id string) *resident {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.residents[id]
	if r == nil {
		return nil
	}
	select {
	case <-r.machine.Done():
		// Under the lock, so that nothing starts in the folder before it has been tidied.
		r.machine.Kill()
		delete(n.residents, id)
		if ending := r.machine.Ending(); ending.Cause != runtime.CauseKilled {
			n.ended[id] = ending
		}
		return nil
	default:
		return r
	}
}

// admit watches a machine until it ends, even if that cannot be given its network.
func (n *Node) admit(id string, machine runtime.Machine, size runtime.Size, paused bool) (*resident, error) {
	r, err := newResident(machine, n.network(id), hostname(id), paused)
	var mountsErr error
	r.mounts, mountsErr = readMounts(n.dir(id))
	r.footprint.sizeBytes = int64(size.MemoryMiB) << 20
	n.mu.Lock()
	n.residents[id] = r
	delete(n.ended, id)
	n.mu.Unlock()
	n.watchers.Go(func() {
		select {
		case <-n.closing:
			return
		case <-machine.Done():
		}
		r.disconnect()
		r.unplug()
		n.queue.Recheck()
		if ending := machine.Ending(); ending.Cause != runtime.CauseKilled {
			n.log.Warn("a sandbox ended by itself", "sandbox", id, "cause", ending.Cause, "detail", ending.Detail)
			select {
			case n.endings <- id:
			case <-n.closing:
			}
		}
	})
	return r, errors.Join(err, mountsErr)
}

// run returns once a machine that has just been started is ready for commands.
func (n *Node) run(ctx context.Context, id string, machine runtime.Machine, size runtime.Size, timeout time.Duration) error {
	r, err := n.admit(id, machine, size, false)
	if err != nil {
		return err
	}
	timing.End(ctx, "network")
	defer timing.End(ctx, "agent")
	return r.resume(ctx, timeout)
}

// hostname takes the random end of the ID.
func hostname(id string) string { return "sbx-" + id[max(0, len(id)-12):] }
