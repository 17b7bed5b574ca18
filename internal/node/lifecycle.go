package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/timing"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// ErrNotResident refuses a call that needs the sandbox to be in memory.
var ErrNotResident = errors.New("the sandbox is not in memory")

// CreateOptions qualify Create.
type CreateOptions struct {
	// Template is the name that its pool is listed by.
	Template string `json:"template"`
	NoPool   bool   `json:"no_pool,omitempty"`
}

// Create starts a new sandbox: from a warm pool if it may and that has a spare, or else from its template's boot snapshot. If it
// fails, nothing is left.
func (n *Node) Create(ctx context.Context, id string, spec Spec, policy egress.Policy, o CreateOptions) (fromPool bool, err error) {
	defer n.pools.reviewSoon()
	if !o.NoPool && spec.Volumes == (runtime.Volumes{}) {
		if s := n.pools.take(spec, o.Template); s != nil {
			if err = n.claim(ctx, id, s, spec, policy); err == nil {
				return true, nil
			}
			n.log.Warn("a spare did not start as a sandbox", "error", err)
		}
	}
	if err := n.beforeSpares(func() error { return n.createAnew(ctx, id, spec, policy) }); err != nil {
		return false, errors.Join(classify(err), n.Delete(context.WithoutCancel(ctx), id, spec))
	}
	return false, nil
}

func (n *Node) createAnew(ctx context.Context, id string, spec Spec, policy egress.Policy) error {
	rt, err := n.runtimes.Of(spec.Runtime)
	if err = cmp.Or(err, n.checkReadable(ctx, id, spec)); err != nil {
		return err
	}
	fresh, err := n.restore(ctx, id, rt, spec, policy)
	if err != nil && !fresh && ctx.Err() == nil && !lacksRoom(err) && !blamesVolume(err) {
		// An upgrade of the host's kernel, say, is in no fingerprint.
		n.log.Warn("a boot snapshot did not restore, and is made again", "error", err)
		if err = n.boots.discard(rt, spec); err == nil {
			_, err = n.restore(ctx, id, rt, spec, policy)
		}
	}
	return err
}

// restore says whether the snapshot is beyond suspicion: made just now, or not at all.
func (n *Node) restore(ctx context.Context, id string, rt runtime.Runtime, spec Spec, policy egress.Policy) (fresh bool, err error) {
	if err := n.Remove(ctx, id, spec.Runtime); err != nil {
		return true, err
	}
	machine, fresh, err := n.boots.clone(ctx, rt, spec, n.dir(id))
	if err != nil {
		return fresh, err
	}
	timing.End(ctx, "restore")
	n.network(id).SetPolicy(policy)
	return fresh, n.run(ctx, id, machine, spec.Size, connectTimeout)
}

// Pause stops a sandbox's processors. Its memory stays in use.
func (n *Node) Pause(ctx context.Context, id string) error {
	r := n.resident(id)
	if r == nil {
		return ErrNotResident
	}
	return classify(r.pause(ctx, true))
}

// Suspend saves a sandbox to disk and ends its process. If it fails, the sandbox is as it was, but for its connections.
func (n *Node) Suspend(ctx context.Context, id string, _ Spec) error {
	r := n.resident(id)
	if r == nil {
		if runtime.Suspended(n.dir(id)) {
			return nil
		}
		return ErrNotResident
	}
	wasPaused := r.paused.Load()
	if err := n.checkRoomToSave(r); err != nil {
		return classify(err)
	} else if err := r.pause(ctx, true); err != nil {
		return classify(err)
	}
	// The other sides learn of it now, and so does a guest that an earlier hutch-runsc runs, which would take the cut for an end.
	r.network.Reset()
	err := r.machine.Suspend(ctx)
	if err != nil && !wasPaused {
		err = errors.Join(err, r.resume(ctx, connectTimeout))
	}
	return classify(err)
}

// Stop ends a sandbox's processes, and keeps its files. Only if it is graceful does the guest write its caches out first.
func (n *Node) Stop(ctx context.Context, id string, spec Spec, graceful bool) error {
	r := n.resident(id)
	if r == nil {
		rt, err := n.runtimes.Of(spec.Runtime)
		if err != nil {
			return err
		}
		n.mu.Lock()
		delete(n.ended, id)
		n.mu.Unlock()
		return classify(rt.Forget(ctx, n.dir(id)))
	}
	if err := r.pause(ctx, graceful); err != nil {
		return classify(err)
	}
	return classify(r.machine.Stop(ctx))
}

// WakeOptions qualify Wake.
type WakeOptions struct {
	DiscardMemory bool `json:"discard_memory,omitempty"`
	// Booting says that a machine which lives may be one whose boot an earlier server began.
	Booting bool `json:"booting,omitempty"`
}

// Wake makes a sandbox run: from where it was, or from its disk alone if it has no memory or that is to be discarded.
func (n *Node) Wake(ctx context.Context, id string, spec Spec, o WakeOptions) error {
	rt, err := n.runtimes.Of(spec.Runtime)
	if err != nil {
		return err
	}
	if r := n.resident(id); r != nil && o.Booting {
		return classify(r.resume(ctx, bootTimeout))
	} else if r != nil {
		return classify(r.resume(ctx, connectTimeout))
	}
	if o.DiscardMemory || !runtime.Suspended(n.dir(id)) {
		return classify(n.beforeSpares(func() error { return n.boot(ctx, id, rt, spec.Size) }))
	}
	var machine runtime.Machine
	if err := n.beforeSpares(func() (err error) {
		machine, err = rt.Wake(ctx, n.dir(id))
		return err
	}); err != nil {
		return classify(notRestorable(n.dir(id), err, "the sandbox's", "wake it with discard_memory (`hutch wake --discard-memory`)"))
	}
	timing.End(ctx, "restore")
	return classify(n.run(ctx, id, machine, spec.Size, connectTimeout))
}

func (n *Node) boot(ctx context.Context, id string, rt runtime.Runtime, size runtime.Size) error {
	machine, err := rt.Boot(ctx, n.dir(id))
	if err != nil {
		return err
	}
	timing.End(ctx, "boot")
	if err := n.run(ctx, id, machine, size, bootTimeout); err != nil {
		machine.Kill()
		return err
	}
	return nil
}

// Remove ends a sandbox and deletes its files.
func (n *Node) Remove(ctx context.Context, id string, kind runtime.Kind) error {
	n.evict(id)
	if _, err := os.Lstat(n.dir(id)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	rt, err := n.runtimes.Of(kind)
	if err != nil {
		return err
	}
	return runtime.Destroy(ctx, rt, n.dir(id))
}

// evict ends a sandbox's machine, and forgets all but its folder.
func (n *Node) evict(id string) {
	if r := n.resident(id); r != nil {
		r.machine.Kill()
	}
	n.mu.Lock()
	network := n.networks[id]
	delete(n.networks, id)
	delete(n.residents, id)
	delete(n.ended, id)
	n.mu.Unlock()
	if network != nil {
		network.unplug()
	}
}

func blamesVolume(err error) bool {
	return slices.Contains([]string{string(wire.ReasonBadPath), "volumes_unsupported"}, errs.From(err).Detail("reason"))
}

func lacksRoom(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, errs.Exhausted)
}

// classify gives users' words to the faults that are neither hutch's own nor classified yet.
func classify(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, syscall.ENOSPC) {
		return errs.New(errs.Exhausted, "the host's disk is full: free space in the data folder").With("reason", "host_disk_full")
	}
	if ending, ended := errors.AsType[runtime.Ending](err); ended && errs.From(err).Class == errs.Internal {
		return errs.New(errs.Guest, "%w", ending).With("reason", string(ending.Cause))
	}
	return err
}
