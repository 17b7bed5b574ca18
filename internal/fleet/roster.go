package fleet

import (
	"context"
	"errors"
	"maps"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// Nodes describes those whose IDs sort after one.
func (f *Fleet) Nodes(ctx context.Context, afterID string, limit int) ([]apiv1.Node, error) {
	records, err := f.store.Nodes(ctx, afterID, limit)
	nodes := make([]apiv1.Node, len(records))
	for i := 0; i < len(records) && err == nil; i++ {
		nodes[i], err = f.describe(ctx, records[i])
	}
	return nodes, err
}

// Node describes the one with that ID or name.
func (f *Fleet) Node(ctx context.Context, idOrName string) (apiv1.Node, error) {
	record, err := f.store.Node(ctx, idOrName)
	if err != nil {
		return apiv1.Node{}, err
	}
	return f.describe(ctx, record)
}

func (f *Fleet) describe(ctx context.Context, record store.Node) (n apiv1.Node, err error) {
	n = apiv1.Node{
		ID: record.ID, Name: record.Name, Labels: map[string]string{}, Version: record.Version, CPU: record.CPU, JoinedAt: record.JoinedAt,
		Runtimes: []apiv1.NodeRuntime{},
	}
	maps.Copy(n.Labels, record.Labels)
	n.Labels[node.NameLabel] = record.Name
	for _, kind := range record.Runtimes {
		n.Runtimes = append(n.Runtimes, apiv1.NodeRuntime{Runtime: kind.Name, Isolation: string(kind.Isolation)})
	}
	n.Sandboxes, err = f.store.CountOn(ctx, record.ID)
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.members[record.ID]
	usable := m != nil && m.usable()
	if n.State = stateOf(record.NodeState, usable); usable {
		n.CPUs, n.Memory = m.report.Host.CPUs, m.report.Host.Memory
	}
	return n, err
}

func stateOf(record store.NodeState, usable bool) apiv1.NodeState {
	switch {
	case record.Standing != store.Admitted:
		return apiv1.NodeLost
	case !usable:
		return apiv1.NodeUnreachable
	case record.Drain != store.NoDrain:
		return apiv1.NodeDraining
	default:
		return apiv1.NodeReady
	}
}

// SetDraining takes a node's ID.
func (f *Fleet) SetDraining(ctx context.Context, id string, draining bool) error {
	return f.setDrain(ctx, id, map[bool]store.Drain{true: store.DrainByAdmin, false: store.NoDrain}[draining])
}

// setDrain returns once the other replicas have had the time to learn of it, so that none still places a sandbox there.
func (f *Fleet) setDrain(ctx context.Context, id string, drain store.Drain) error {
	before, err := f.readMember(ctx, id)
	if err != nil || (before.Drain == drain || drain == store.DrainByItself && before.Drain != store.NoDrain) {
		return err
	} else if err := f.store.SetDrain(ctx, id, drain); err != nil {
		return err
	}
	_, _ = f.readMember(ctx, id) // or the next review does
	return f.sleep(ctx, 2*f.reviewInterval())
}

// RemoveNode takes a node's ID.
func (f *Fleet) RemoveNode(ctx context.Context, id string) error {
	if err := f.store.RemoveNode(ctx, id); err != nil {
		return err
	} else if _, err := f.readMember(ctx, id); err != nil && !errors.Is(err, uplink.ErrRemoved) {
		return err
	}
	if err := f.bucket.Delete(ctx, permitKey(id)); err != nil {
		f.Log.Warn("cannot delete a removed node's permit, which is of no more use", "object", permitKey(id), "error", err)
	}
	return nil
}
