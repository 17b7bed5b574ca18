package fleet

import (
	"context"
	"errors"

	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// Snapshot succeeds once the bucket has it. A fork's stays on its node, where the copies then start.
func (f *Fleet) Snapshot(ctx context.Context, id, snapshotID string, kind runtime.Kind, options node.SnapshotOptions) error {
	w := f.locate(id)
	if !w.onlyThere() {
		saved, err := f.bundle(ctx, depot.Sandbox, id)
		if err != nil {
			return err
		}
		return f.Depot.Copy(ctx, depot.Snapshot.Bundle(snapshotID), saved)
	}
	if !options.Brief {
		if err := f.checkBucket(ctx, w.NodeID); err != nil {
			return err
		}
	}
	p := w.Placement
	p.ID = snapshotID
	if err := f.store.Place(ctx, p); err != nil {
		return err
	}
	o := uplink.Order{Sandbox: id, Snapshot: snapshotID, Spec: node.Spec{Runtime: kind}, Save: options}
	if _, err := f.order(ctx, p, uplink.Snapshot, o); err != nil || options.Brief {
		return err
	} else if err := f.send(ctx, p, map[string]uplink.Order{depot.Snapshot.Bundle(snapshotID): {Snapshot: snapshotID}}); err != nil {
		return err
	}
	p.Holds = store.HoldsSame
	return f.store.Place(ctx, p)
}

// Rollback needs no node for a sandbox that is at rest, or lost.
func (f *Fleet) Rollback(ctx context.Context, id, snapshotID string, spec node.Spec, policy egress.Policy, ending func()) error {
	w := f.locate(id)
	snapshot, err := f.bundle(ctx, depot.Snapshot, snapshotID)
	switch {
	case err != nil:
	case w.onlyThere() && w.lost:
		err = f.seize(ctx, w.Placement, &snapshot)
	case w.onlyThere():
		o := uplink.Order{Sandbox: id, Snapshot: snapshotID, Spec: spec, Policy: policy}
		if err := f.checkBucket(ctx, w.NodeID); err != nil {
			return err
		} else if _, err := f.order(ctx, w.Placement, uplink.Rollback, o, snapshot.Name); err != nil {
			return err
		}
		ending()
		return f.save(ctx, w.Placement, spec)
	default:
		if err = f.unplace(ctx, w); err == nil {
			err = f.Depot.Copy(ctx, depot.Sandbox.Bundle(id), snapshot)
		}
	}
	if err == nil {
		ending()
	}
	return err
}

// DescribeSnapshot gives as its own all that it takes of a disk, but for what all of its template's have.
func (f *Fleet) DescribeSnapshot(id string) node.SnapshotFacts {
	saved, err := f.bundle(f.life, depot.Snapshot, id)
	facts := node.SnapshotFacts{HasMemory: saved.MemoryCPU != "", Compressed: true, Failure: err}
	for _, file := range saved.Files {
		if !microvm.IsShared(file.Name) {
			facts.OwnBytes += file.Bytes
		}
	}
	return facts
}

// CompressSnapshot has nothing to do: all in the bucket is.
func (*Fleet) CompressSnapshot(context.Context, string) error { return nil }

// RemoveSnapshot tells the node that took it. Others that have a copy find out by themselves.
func (f *Fleet) RemoveSnapshot(ctx context.Context, id string) error {
	p, err := f.store.Placement(ctx, id)
	if err != nil && !errors.Is(err, errs.NotFound) {
		return err
	} else if err := f.store.Unplace(ctx, id, depot.Snapshot.Bundle(id)); err != nil {
		return err
	}
	f.Depot.SweepSoon()
	f.mu.Lock()
	m := f.members[p.NodeID]
	w := whereabouts{Placement: p, usable: m != nil && m.usable()}
	f.mu.Unlock()
	f.clear(w, uplink.Order{Snapshot: id})
	return nil
}
