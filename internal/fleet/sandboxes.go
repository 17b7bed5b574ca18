package fleet

import (
	"context"
	"errors"

	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// The exported methods here are as a node.Node's.

func endedBy(cause runtime.Cause) node.Status {
	return node.Status{State: node.Stopped, Ending: &runtime.Ending{Cause: cause}}
}

func hasLostFiles(s node.Status) bool {
	return s.Ending != nil && s.Ending.Cause == runtime.CauseFilesLost
}

// Status asks the node only if that may have changed.
func (f *Fleet) Status(ctx context.Context, id string) (node.Status, error) {
	w := f.locate(id)
	if !w.onlyThere() {
		switch saved, err := f.store.Bundle(ctx, depot.Sandbox.Bundle(id)); {
		case errors.Is(err, errs.NotFound):
			return endedBy(runtime.CauseFilesLost), nil
		case saved.MemoryCPU != "":
			return node.Status{State: node.Suspended}, nil
		default:
			return node.Status{State: node.Stopped}, err
		}
	} else if w.NodeID == "" {
		return endedBy(runtime.CauseFilesLost), nil
	}
	f.mu.Lock()
	known := f.spots[id].status
	f.mu.Unlock()
	if known != nil && !w.lost {
		return *known, nil
	}
	result, err := f.order(ctx, w.Placement, uplink.Status, uplink.Order{Sandbox: id})
	if errors.Is(err, errNodeLost) {
		return endedBy(runtime.CauseNodeLost), nil
	}
	return result.Status, err
}

// withTemplate lets the node fetch the template, and returns the bundles for that.
func (f *Fleet) withTemplate(o *uplink.Order) (bundles []string, err error) {
	t, err := f.templates.Get(o.Spec.TemplateDigest)
	for _, layer := range t.Layers {
		bundles = append(bundles, depot.Layer.Bundle(layer))
	}
	if err == nil {
		o.Template, err = f.templates.Manifest(t.Digest)
	}
	return bundles, err
}

// Create needs a Room that has been taken.
func (f *Fleet) Create(ctx context.Context, id string, spec node.Spec, policy egress.Policy, options node.CreateOptions) (fromPool bool, err error) {
	w, o := f.locate(id), uplink.Order{Sandbox: id, Spec: spec, Policy: policy, Create: options}
	bundles, err := f.withTemplate(&o)
	if err == nil && !w.onlyThere() {
		_, err = f.order(ctx, w.Placement, uplink.ReceiveVolumes, o, volumeBundles(spec)...)
	}
	if err == nil {
		err = f.hold(ctx, w.Placement, store.HoldsNewer)
	}
	if err != nil {
		return false, err
	}
	result, err := f.order(ctx, w.Placement, uplink.Create, o, bundles...)
	return result.FromPool, err
}

// CreateFrom needs one too.
func (f *Fleet) CreateFrom(ctx context.Context, id, snapshotID string, spec node.Spec, policy egress.Policy, discardMemory bool) (booted bool, err error) {
	o := uplink.Order{Sandbox: id, Snapshot: snapshotID, Spec: spec, Policy: policy, Wake: node.WakeOptions{DiscardMemory: discardMemory}}
	result, err := f.order(ctx, f.locate(id).Placement, uplink.Create, o, depot.Snapshot.Bundle(snapshotID))
	return result.Booted, err
}

// Wake needs one, unless the sandbox is in memory.
func (f *Fleet) Wake(ctx context.Context, id string, spec node.Spec, options node.WakeOptions) error {
	o := uplink.Order{Sandbox: id, Spec: spec, Wake: options}
	p, err := f.bring(ctx, f.locate(id).Placement, o)
	if err == nil {
		_, err = f.order(ctx, p, uplink.Wake, o)
	}
	return err
}

// Pause is for a sandbox in memory.
func (f *Fleet) Pause(ctx context.Context, id string) error {
	w := f.locate(id)
	if !w.onlyThere() {
		return node.ErrNotResident
	}
	_, err := f.order(ctx, w.Placement, uplink.Pause, uplink.Order{Sandbox: id})
	return err
}

// Suspend succeeds once the bucket has the sandbox. If that fails, one that was running is woken again.
func (f *Fleet) Suspend(ctx context.Context, id string, spec node.Spec) error {
	before, err := f.Status(ctx, id)
	w, o := f.locate(id), uplink.Order{Sandbox: id, Spec: spec}
	switch {
	case err != nil:
		return err
	case before.State == node.Stopped:
		return node.ErrNotResident
	case !w.onlyThere():
		return nil
	}
	if err := f.checkBucket(ctx, w.NodeID); err != nil {
		return err
	} else if _, err := f.order(ctx, w.Placement, uplink.Suspend, o); err != nil {
		return err
	}
	err = f.save(ctx, w.Placement, spec)
	if err != nil && before.State == node.Running {
		_, wakeErr := f.order(ctx, w.Placement, uplink.Wake, o)
		return errors.Join(err, wakeErr)
	}
	return err
}

// Stop succeeds once the bucket has the sandbox's files.
func (f *Fleet) Stop(ctx context.Context, id string, spec node.Spec, graceful bool) error {
	before, err := f.Status(ctx, id)
	w, o := f.locate(id), uplink.Order{Sandbox: id, Spec: spec, Graceful: graceful}
	if err != nil || !w.onlyThere() && before.State == node.Stopped {
		return err
	} else if hasLostFiles(before) {
		return f.stopWithoutFiles(ctx, w, spec)
	}
	p := w.Placement
	if !w.onlyThere() && (!w.usable || w.Holds == store.HoldsNothing) {
		p, err = f.placeAtRest(ctx, p, spec)
	}
	// A kill is for a guest that has to end, whatever else is down.
	if err == nil && graceful {
		err = f.checkBucket(ctx, p.NodeID)
	}
	if o.Wake.DiscardMemory = true; err == nil {
		p, err = f.bring(ctx, p, o)
	}
	if err == nil {
		_, err = f.order(ctx, p, uplink.Stop, o)
	}
	if err == nil {
		err = f.save(ctx, p, spec)
	}
	if foundNoFiles(err) {
		return f.stopWithoutFiles(ctx, f.locate(id), spec)
	}
	return err
}

// stopWithoutFiles sends only volumes. What else is left must not replace what the sandbox last saved.
func (f *Fleet) stopWithoutFiles(ctx context.Context, w whereabouts, spec node.Spec) error {
	if w.NodeID == "" || len(written(spec)) == 0 {
		return nil
	}
	return f.abandon(ctx, w, spec)
}

// placeAtRest gives a node a sandbox that will not run there. That one gets its files, and so must have its labels.
func (f *Fleet) placeAtRest(ctx context.Context, p store.Placement, spec node.Spec) (store.Placement, error) {
	record, err := f.store.Sandbox(ctx, p.ID)
	if p.Holds = store.HoldsNothing; err == nil {
		p.NodeID, err = f.choose(ctx, need{Demand: node.Demand{Spec: spec, Selector: record.NodeSelector}})
	}
	if err != nil {
		return p, err
	}
	return p, f.place(ctx, p)
}

// Delete sends the volumes that the sandbox wrote to. If its node is lost, those stay as they were last sent.
func (f *Fleet) Delete(ctx context.Context, id string, spec node.Spec) error {
	w := f.locate(id)
	if w.onlyThere() || w.Holds == store.HoldsSame && needsReplay(spec) {
		if err := f.releaseVolumes(ctx, w, spec); err != nil && !errors.Is(err, errNodeLost) {
			return err
		}
		w.usable = false // there is nothing left to clear
	}
	return f.forget(ctx, w)
}

// needsReplay says that a guest of the template may have to replay a volume's journal.
func needsReplay(spec node.Spec) bool { return len(written(spec)) > 0 && spec.Runtime.HasDrives() }

// releaseVolumes has the node delete a sandbox, and sends the volumes that it wrote to.
func (f *Fleet) releaseVolumes(ctx context.Context, w whereabouts, spec node.Spec) (err error) {
	o := uplink.Order{Sandbox: w.ID, Spec: spec}
	var bundles []string
	if needsReplay(spec) && !w.lost {
		if bundles, err = f.withTemplate(&o); err != nil {
			return err
		}
	}
	if _, err := f.order(ctx, w.Placement, uplink.Delete, o, bundles...); err != nil {
		return err
	}
	return f.saveVolumes(ctx, w.Placement, spec)
}

// Remove is Delete, for a sandbox whose create has failed.
func (f *Fleet) Remove(ctx context.Context, id string, _ runtime.Kind) error {
	return f.forget(ctx, f.locate(id))
}

func (f *Fleet) forget(ctx context.Context, w whereabouts) error {
	if err := f.store.Unplace(ctx, w.ID, depot.Sandbox.Bundle(w.ID)); err != nil {
		return err
	}
	f.clear(w, uplink.Order{Sandbox: w.ID})
	f.Depot.SweepSoon()
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.spots[w.ID]; s != nil {
		f.leave(s)
		delete(f.spots, w.ID)
	}
	return nil
}

// SetPolicy leaves a node that is lost to learn the stored policy when it is admitted again.
func (f *Fleet) SetPolicy(ctx context.Context, id string, policy egress.Policy) error {
	w := f.locate(id)
	if w.lost && w.NodeID != "" {
		// Another replica may just have admitted it, with the earlier policy.
		if _, err := f.readMember(ctx, w.NodeID); err != nil && !errors.Is(err, uplink.ErrRemoved) {
			return err
		}
	}
	if _, err := f.order(ctx, w.Placement, uplink.Enforce, uplink.Order{Sandbox: id, Policy: policy}); errors.Is(err, errNodeLost) {
		return nil
	} else if err != nil || !policy.Intercepts() {
		return err
	}
	return f.earnTrust(ctx, id)
}
