package fleet

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/hutch-sandbox/hutch/internal/depot"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	// maxLeaving is for each node and replica. The others run on meanwhile.
	maxLeaving = 4
	// leaveCandidates are asked at each review, since some may have nowhere to go.
	leaveCandidates = 32
	// moveTimeout frees the turn of a move that never began.
	moveTimeout = 10 * time.Minute
)

// nextToLeave needs the lock.
func (m *member) nextToLeave() (ids []string) {
	maps.DeleteFunc(m.leaving, func(_ string, until time.Time) bool { return time.Now().After(until) })
	for id := range m.spots {
		if _, leaving := m.leaving[id]; len(m.leaving) >= maxLeaving || len(ids) == leaveCandidates {
			break
		} else if !leaving {
			ids = append(ids, id)
		}
	}
	return ids
}

// TakeTurnToLeave reports whether a sandbox is to be moved now: its node has no room for its copy, or is draining. If it runs, another
// must have room for it.
func (f *Fleet) TakeTurnToLeave(d node.Demand, running bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.spots[d.SandboxID]
	if s == nil {
		return false
	} else if s.surplus {
		s.surplus = false
		return true
	}
	m := f.members[s.NodeID]
	if m == nil || m.Drain == store.NoDrain || !m.usable() || len(m.leaving) >= maxLeaving || !m.leaving[s.ID].IsZero() {
		return false
	}
	if n := (need{Demand: d, cpu: m.CPU}); running {
		if to, _, _ := f.best(n); to == nil || !hasRoom(n.score(to, "")) {
			return false
		}
	}
	m.leaving[s.ID] = time.Now().Add(moveTimeout)
	return true
}

// Vacate leaves a sandbox in the bucket alone, suspended if it was in memory.
func (f *Fleet) Vacate(ctx context.Context, id string, spec node.Spec) error {
	status, err := f.Status(ctx, id)
	w := f.locate(id)
	switch {
	case err != nil, !w.onlyThere():
	case status.State == node.Stopped:
		if err = f.save(ctx, w.Placement, spec); foundNoFiles(err) {
			if err = f.abandon(ctx, w, spec); err == nil {
				return nil
			}
		}
	default:
		err = f.Suspend(ctx, id, spec)
	}
	if err == nil {
		return f.unplace(ctx, f.locate(id))
	}
	// A try may suspend the sandbox and wake it again, so what will not pass by itself is tried seldom.
	pause := f.NodeTimeout
	if errors.Is(err, errs.Unavailable) {
		pause = f.reportInterval()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[w.NodeID]; m != nil {
		m.leaving[id] = time.Now().Add(pause)
	}
	return err
}

// abandon takes a sandbox that has lost its files off its node. It stays failed, and keeps what it last saved, unless that is older than the
// volumes which it has written to.
func (f *Fleet) abandon(ctx context.Context, w whereabouts, spec node.Spec) (err error) {
	if len(written(spec)) > 0 {
		err = f.store.SetBundles(ctx, map[string]*store.Contents{depot.Sandbox.Bundle(w.ID): nil})
	}
	if err == nil {
		err = f.releaseVolumes(ctx, w, spec)
	}
	if err == nil {
		err = f.place(ctx, store.Placement{ID: w.ID, ProjectID: w.ProjectID, Holds: store.HoldsNewer})
	}
	return err
}

// unplace is for a sandbox that the bucket has.
func (f *Fleet) unplace(ctx context.Context, w whereabouts) error {
	err := f.place(ctx, store.Placement{ID: w.ID, ProjectID: w.ProjectID, Holds: store.HoldsNothing})
	if err == nil {
		f.clear(w, uplink.Order{Sandbox: w.ID})
	}
	return err
}
