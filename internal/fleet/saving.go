package fleet

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

func (f *Fleet) bundle(ctx context.Context, kind depot.Kind, id string) (store.Bundle, error) {
	b, err := f.store.Bundle(ctx, kind.Bundle(id))
	if errors.Is(err, errs.NotFound) {
		err = errs.New(errs.Precondition, "the bucket has no files of the %s: delete it", kind).With("reason", string(runtime.CauseFilesLost))
	}
	return b, err
}

func volumeBundles(spec node.Spec) (names []string) {
	for _, v := range spec.Volumes.All() {
		names = append(names, depot.Volume.Bundle(node.VolumeID(v)))
	}
	return names
}

func written(spec node.Spec) []runtime.Volume {
	return slices.DeleteFunc(spec.Volumes.All(), func(v runtime.Volume) bool { return v.ReadOnly })
}

// checkBucket fails a call before it has disturbed a sandbox.
func (f *Fleet) checkBucket(ctx context.Context, nodeID string) error {
	_, err := f.bucket.Has(ctx, permitKey(nodeID))
	return err
}

// bring has a sandbox's node fetch it, if need be, and lets the node change it.
func (f *Fleet) bring(ctx context.Context, p store.Placement, o uplink.Order) (store.Placement, error) {
	if p.Holds == store.HoldsSame {
		// Its copy is only a cache, which may have been cleared.
		if result, err := f.order(ctx, p, uplink.Status, uplink.Order{Sandbox: p.ID}); err != nil {
			return p, err
		} else if hasLostFiles(result.Status) {
			p.Holds = store.HoldsNothing
		}
	}
	if p.Holds == store.HoldsNothing {
		record, err := f.store.Sandbox(ctx, p.ID)
		if o.Policy = record.Policy(); err == nil {
			_, err = f.order(ctx, p, uplink.Receive, o, append(volumeBundles(o.Spec), depot.Sandbox.Bundle(p.ID))...)
		}
		if err != nil {
			return p, err
		}
	}
	err := f.hold(ctx, p, store.HoldsNewer)
	p.Holds = store.HoldsNewer
	return p, err
}

// save sends a sandbox that is at rest, together with the volumes that it writes to.
func (f *Fleet) save(ctx context.Context, p store.Placement, spec node.Spec) error {
	parts := volumeParts(spec)
	parts[depot.Sandbox.Bundle(p.ID)] = uplink.Order{Sandbox: p.ID}
	if err := f.send(ctx, p, parts); err != nil {
		return err
	}
	return f.hold(ctx, p, store.HoldsSame)
}

// foundNoFiles tells a save that the node has refused. The status of a machine that was seen to crash does not say so.
func foundNoFiles(err error) bool {
	return err != nil && errs.From(err).Detail("reason") == string(runtime.CauseFilesLost)
}

// saveVolumes passes over one that the node no longer has, or its writer could never be deleted.
func (f *Fleet) saveVolumes(ctx context.Context, p store.Placement, spec node.Spec) error {
	for name, o := range volumeParts(spec) {
		if err := f.send(ctx, p, map[string]uplink.Order{name: o}); err != nil && errs.From(err).Detail("reason") != node.ReasonVolumeMissing {
			return err
		}
	}
	return nil
}

func volumeParts(spec node.Spec) map[string]uplink.Order {
	parts := map[string]uplink.Order{}
	for _, v := range written(spec) {
		parts[depot.Volume.Bundle(node.VolumeID(v))] = uplink.Order{Volume: node.VolumeID(v), Spec: node.Spec{Runtime: spec.Runtime}}
	}
	return parts
}

// send replaces some bundles, each with the files that an order names on the placement's node.
func (f *Fleet) send(ctx context.Context, p store.Placement, parts map[string]uplink.Order) error {
	defer timing.End(ctx, "send")
	return f.onNode(ctx, p, func(l *link, warrant uplink.Warrant) error {
		shipments := map[string]depot.Shipment{}
		for name, o := range parts {
			o.Warrant = warrant
			contents, err := uplink.Survey.Do(ctx, l.Session, o)
			if err != nil {
				return err
			}
			shipments[name] = depot.Shipment{Contents: contents, Open: func(file parcel.File, read func(io.Reader) error) error {
				wanted := o
				wanted.File = file.Name
				return uplink.Send.Read(ctx, l.Session, wanted, read)
			}}
		}
		return f.Depot.Save(ctx, shipments)
	})
}

// CreateVolume has any node make it. From then on it is in the bucket, and on a node only while a sandbox there has it.
func (f *Fleet) CreateVolume(ctx context.Context, id string, kind runtime.Kind, sizeMiB int) (err error) {
	o := uplink.Order{Volume: id, Spec: node.Spec{Runtime: kind}}
	var p store.Placement
	if p.NodeID, err = f.choose(ctx, need{Demand: node.Demand{Spec: o.Spec}}); err != nil {
		return err
	}
	o.Spec.Size.DiskMiB = sizeMiB
	if _, err := f.order(ctx, p, uplink.FormatVolume, o); err != nil {
		return err
	}
	return f.send(ctx, p, map[string]uplink.Order{depot.Volume.Bundle(id): o})
}

// RemoveVolume leaves the nodes to find out.
func (f *Fleet) RemoveVolume(ctx context.Context, id string, _ runtime.Kind) error {
	defer f.Depot.SweepSoon()
	return f.store.SetBundles(ctx, map[string]*store.Contents{depot.Volume.Bundle(id): nil})
}
