package fleet

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

// repeatPause comes before a call is made again, so that the news of why it failed can arrive.
const repeatPause = 100 * time.Millisecond

// maxStages is far more than an order has.
const maxStages = 32

// spot is a sandbox's placement, and what its node last said of it.
type spot struct {
	store.Placement
	status *node.Status // nil unless it is known
	// endings counts the news that makes a status which is on its way stale.
	endings int
	// surplus says that the node would be rid of the copy that it has.
	surplus bool
	agent   *guest.Client
}

// Adopt reads the placements of a project that has fallen to this replica.
func (f *Fleet) Adopt(ctx context.Context, project string) error {
	return f.store.EachPlacement(ctx, project, func(p store.Placement) error {
		if !strings.HasPrefix(p.ID, "snap_") {
			f.notePlacement(p)
		}
		return nil
	})
}

func (f *Fleet) notePlacement(p store.Placement) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.spots[p.ID]
	if s == nil {
		s = &spot{}
		f.spots[p.ID] = s
	} else if s.NodeID != p.NodeID {
		f.leave(s)
	}
	if s.Placement, s.surplus = p, false; p.NodeID != "" {
		f.member(p.NodeID).spots[p.ID] = s
	}
}

// leave needs the lock.
func (f *Fleet) leave(s *spot) {
	if m := f.members[s.NodeID]; m != nil {
		delete(m.spots, s.ID)
		delete(m.leaving, s.ID)
	}
	if s.agent != nil {
		f.spawn(s.agent.Close)
	}
	s.status, s.agent = nil, nil
}

func (f *Fleet) place(ctx context.Context, p store.Placement) error {
	err := f.store.Place(ctx, p)
	if err == nil {
		f.notePlacement(p)
	}
	return err
}

// hold records what the sandbox's node has.
func (f *Fleet) hold(ctx context.Context, p store.Placement, holds store.Holds) error {
	if p.Holds == holds {
		return nil
	}
	p.Holds = holds
	return f.place(ctx, p)
}

// whereabouts are a sandbox's placement, if it has one, and how its node stands.
type whereabouts struct {
	store.Placement
	// lost is also true of one that is on no node.
	lost, usable bool
}

// onlyThere says that the bucket lacks the truth.
func (w whereabouts) onlyThere() bool { return w.Holds == store.HoldsNewer }

func (f *Fleet) locate(id string) whereabouts {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := whereabouts{Placement: store.Placement{ID: id, Holds: store.HoldsNothing}, lost: true}
	if s := f.spots[id]; s != nil {
		w.Placement = s.Placement
	}
	if m := f.members[w.NodeID]; m != nil {
		w.lost, w.usable = m.Standing != store.Admitted, m.usable()
	}
	return w
}

// NodeOf returns the name of the one that has a sandbox's files, if any.
func (f *Fleet) NodeOf(id string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.spots[id]; s != nil && s.Holds != store.HoldsNothing && f.members[s.NodeID] != nil {
		return f.members[s.NodeID].Name
	}
	return ""
}

// onNode makes calls for a project, and again if the connection breaks. It fails with errNodeLost once the node is.
func (f *Fleet) onNode(ctx context.Context, p store.Placement, call func(*link, uplink.Warrant) error) error {
	for {
		var l *link
		warrant := uplink.Warrant{Project: p.ProjectID, Term: f.Replica.Term(p.ProjectID)}
		if err := f.until(ctx, func() bool {
			m := f.members[p.NodeID]
			if m != nil && m.usable() {
				l, warrant.Epoch = m.link, m.Epoch
			}
			return l != nil || m == nil || m.Standing != store.Admitted
		}); err != nil {
			return err
		} else if l == nil {
			return errNodeLost
		}
		if err := call(l, warrant); !errors.Is(err, uplink.ErrBroken) && !errors.Is(err, uplink.ErrNotAdmitted) {
			return err
		} else if err := f.sleep(ctx, repeatPause); err != nil {
			return err
		}
	}
}

// order has the placement's node do something, for which it may read some bundles.
func (f *Fleet) order(
	ctx context.Context, p store.Placement, call uplink.Call[uplink.Order, uplink.Result], o uplink.Order, bundles ...string,
) (result uplink.Result, err error) {
	err = f.onNode(ctx, p, func(l *link, warrant uplink.Warrant) (err error) {
		defer l.grant(bundles)()
		note := f.expectStatus(o.Sandbox, l)
		o.Warrant = warrant
		if result, err = call.Do(ctx, l.Session, o); err == nil {
			if ending := result.Status.Ending; ending != nil {
				ending.Cause, ending.Detail = runtime.Cause(guest.PlainText(string(ending.Cause))), guest.PlainText(ending.Detail)
			}
			note(result.Status)
		}
		return err
	})
	timing.Append(ctx, result.Stages[:min(len(result.Stages), maxStages)])
	return result, err
}

// expectStatus forgets a sandbox's, and returns what keeps the next unless that is stale by then.
func (f *Fleet) expectStatus(id string, from *link) func(node.Status) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.spots[id]
	if s == nil || s.NodeID != from.node {
		return func(node.Status) {}
	}
	s.status = nil
	endings := s.endings
	return func(status node.Status) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if m := f.members[s.NodeID]; m != nil && m.link == from && s.endings == endings {
			s.status = &status
		}
		// The node has ended the session, and the news of that may be behind this reply.
		if s.agent != nil && status.State != node.Running {
			f.spawn(s.agent.Close)
			s.agent = nil
		}
	}
}
