package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// SnapshotOptions qualify Snapshot.
type SnapshotOptions struct {
	// Brief is for a fork's, which is only cloned and then removed.
	Brief bool `json:"brief,omitempty"`
	// RunOn is for a sandbox that is meant to run, even if a crash in the midst of this call has left it paused.
	RunOn bool `json:"run_on,omitempty"`
}

// Snapshot saves a sandbox as it is, in any state, under a new ID. A sandbox runs on whether or not that fails.
func (n *Node) Snapshot(ctx context.Context, id, snapshotID string, kind runtime.Kind, o SnapshotOptions) error {
	rt, err := n.runtimes.Of(kind)
	if err != nil {
		return err
	}
	return classify(n.snapshots.add(snapshotID, func(dir string) error {
		r := n.resident(id)
		if r == nil {
			return cmp.Or(gateway.CopyGuestRecords(n.dir(id), dir), rt.Copy(ctx, dir, n.dir(id)))
		}
		finish, err := n.capture(ctx, id, r, dir, o.Brief)
		if err != nil {
			_ = os.RemoveAll(dir) // first, since the guest may need the room
		}
		if o.RunOn {
			err = errors.Join(err, r.resume(ctx, connectTimeout))
			timing.End(ctx, "resume")
		}
		if err != nil {
			return err
		}
		defer timing.End(ctx, "store")
		return finish()
	}))
}

func (n *Node) capture(ctx context.Context, id string, r *resident, dir string, brief bool) (finish func() error, err error) {
	if err := n.checkRoomToSave(r); err != nil {
		return nil, err
	} else if err := r.pause(ctx, true); err != nil {
		return nil, err
	}
	timing.End(ctx, "pause")
	defer timing.End(ctx, "save")
	finish, err = r.machine.Snapshot(ctx, dir, brief)
	return finish, cmp.Or(err, gateway.CopyGuestRecords(n.dir(id), dir))
}

// CreateFrom starts a new sandbox from a snapshot. It boots if that has no memory, or that is to be discarded. If it fails,
// nothing is left.
func (n *Node) CreateFrom(ctx context.Context, id, snapshotID string, spec Spec, policy egress.Policy, discardMemory bool) (booted bool, err error) {
	rt, err := n.runtimes.Of(spec.Runtime)
	if err != nil {
		return false, err
	}
	dir := n.dir(id)
	err = n.snapshots.use(snapshotID, !discardMemory, func(source string) error {
		booted = discardMemory || !runtime.Suspended(source)
		return n.beforeSpares(func() error {
			if err := cmp.Or(n.Remove(ctx, id, spec.Runtime), os.Mkdir(dir, 0o700), gateway.CopyGuestRecords(source, dir)); err != nil {
				return err
			}
			n.network(id).SetPolicy(policy)
			if booted {
				if err := copyMachine(ctx, rt, dir, source, spec); err != nil {
					return err
				}
				return n.boot(ctx, id, rt, spec.Size)
			}
			machine, err := rt.Clone(ctx, dir, source, spec.Limits)
			if err != nil {
				return snapshotNotRestorable(source, err)
			}
			timing.End(ctx, "restore")
			return n.run(ctx, id, machine, spec.Size, connectTimeout)
		})
	})
	if err != nil {
		return booted, errors.Join(classify(err), n.Remove(context.WithoutCancel(ctx), id, spec.Runtime))
	}
	return booted, nil
}

func copyMachine(ctx context.Context, rt runtime.Runtime, dir, source string, spec Spec) error {
	return cmp.Or(runtime.WriteLimits(dir, spec.Runtime, spec.Limits), rt.Copy(ctx, dir, source))
}

// Rollback replaces a sandbox with a copy of a snapshot, which is suspended or stopped. It calls ending just before it ends the
// sandbox's processes. If it fails any sooner, the sandbox is as it was.
func (n *Node) Rollback(ctx context.Context, id, snapshotID string, spec Spec, policy egress.Policy, ending func()) error {
	rt, err := n.runtimes.Of(spec.Runtime)
	if err != nil {
		return err
	}
	staging, err := n.snapshots.stage()
	if err != nil {
		return classify(err)
	}
	defer os.RemoveAll(staging) //nolint:errcheck // the next start sweeps it
	next, dir := filepath.Join(staging, "next"), n.dir(id)
	if err := n.snapshots.use(snapshotID, true, func(source string) error {
		if runtime.Suspended(source) {
			if err := rt.CheckMemory(source); err != nil {
				return snapshotNotRestorable(source, err)
			}
		}
		if err := cmp.Or(os.Mkdir(next, 0o700), gateway.CopyGuestRecords(source, next), gateway.CopySandboxRecords(dir, next)); err != nil {
			return err
		}
		return copyMachine(ctx, rt, next, source, spec)
	}); err != nil {
		return classify(err)
	}
	ending()
	n.evict(id)
	if fsutil.Exists(dir) {
		if err := runtime.End(ctx, rt, dir); err != nil {
			return err
		} else if err := os.Rename(dir, filepath.Join(staging, "last")); err != nil {
			return err
		}
	}
	err = fsutil.Rename(next, dir)
	n.network(id).SetPolicy(policy)
	return err
}

func snapshotNotRestorable(dir string, err error) error {
	return notRestorable(dir, err, "the snapshot's", "create from it with discard_memory (`hutch create --discard-memory`)")
}

// withoutFolder keeps the host's paths from a caller.
func withoutFolder(dir string, err error) string { return strings.ReplaceAll(err.Error(), dir+"/", "") }

// notRestorable leaves alone a failure that would pass.
func notRestorable(dir string, err error, whose, remedy string) error {
	if lacksRoom(err) || errors.Is(err, context.Canceled) {
		return err
	}
	return errs.New(errs.Precondition, "cannot restore %s memory (%s). Its files are kept: to start from those alone, %s",
		whose, withoutFolder(dir, err), remedy).
		With("reason", "memory_not_restorable")
}

// DescribeSnapshot says what the host has of one.
func (n *Node) DescribeSnapshot(id string) SnapshotFacts { return n.snapshots.describe(id) }

// CompressSnapshot makes one smaller on disk, until its next use.
func (n *Node) CompressSnapshot(ctx context.Context, id string) error {
	return classify(n.snapshots.compress(ctx, id))
}

// RemoveSnapshot waits for those who are reading it.
func (n *Node) RemoveSnapshot(_ context.Context, id string) error { return n.snapshots.remove(id) }
