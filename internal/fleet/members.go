package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/steward"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

var errNodeLost = errs.New(errs.Unavailable, "the sandbox's node was lost: wait for the node, or wake the sandbox from what it last saved, or delete it").
	With("reason", apiv1.ReasonNodeLost)

// member is a node, as this replica knows it. One that has been removed is Fenced.
type member struct {
	store.Node
	removed bool
	// knownAt is before the record was read.
	knownAt time.Time

	link    *link // nil while it is away
	report  uplink.Report
	heardAt time.Time
	// startsSinceReport and starting count what this replica has sent it, which the report may lack.
	startsSinceReport, starting int
	fencing                     bool

	spots map[string]*spot
	// leaving has, for each sandbox that has been let to move away, when another may in its place.
	leaving map[string]time.Time
}

func (m *member) usable() bool {
	return m.link != nil && m.Standing == store.Admitted && m.report.Ready && m.report.Epoch == m.Epoch
}

// member needs the lock.
func (f *Fleet) member(id string) *member {
	if f.members[id] == nil {
		m := &member{spots: map[string]*spot{}, leaving: map[string]time.Time{}, heardAt: time.Now()}
		m.ID, m.Standing = id, store.Admitted // until its record has been read
		f.members[id] = m
	}
	return f.members[id]
}

// alter makes a change to a member, and tells those whom that concerns. It needs the lock.
func (f *Fleet) alter(m *member, change func()) {
	type facts struct {
		link     *link
		epoch    int64
		standing store.Standing
		usable   bool
	}
	before := facts{m.link, m.Epoch, m.Standing, m.usable()}
	if change(); before == (facts{m.link, m.Epoch, m.Standing, m.usable()}) {
		return
	}
	close(f.changed)
	f.changed = make(chan struct{})
	lost := m.Standing != store.Admitted && before.standing == store.Admitted
	if m.link != nil && (lost || m.removed) {
		f.spawn(m.link.Close) // which ends the calls under way
	}
	for _, s := range m.spots {
		s.status = nil
	}
	if lost || m.usable() {
		f.announce(slices.Collect(maps.Keys(m.spots)))
	}
}

// learn takes a record that was read at some time, unless a later one is known. It needs the lock.
func (f *Fleet) learn(record store.Node, removed bool, readAt time.Time) {
	m := f.member(record.ID)
	if readAt.Before(m.knownAt) {
		return
	} else if record.Epoch != m.Epoch {
		m.heardAt = time.Now()
	}
	f.alter(m, func() { m.Node, m.removed, m.knownAt = record, removed, readAt })
}

// readMember fails with uplink.ErrRemoved for one that has no record.
func (f *Fleet) readMember(ctx context.Context, id string) (store.Node, error) {
	readAt := time.Now()
	record, err := f.store.Node(ctx, id)
	removed := errors.Is(err, errs.NotFound) || err == nil && record.ID != id
	if removed {
		record, err = store.Node{NodeState: store.NodeState{ID: id, Standing: store.Fenced}}, uplink.ErrRemoved
	} else if err != nil {
		return record, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.learn(record, removed, readAt)
	return record, err
}

// readMembers reads whole records only where their states have changed.
func (f *Fleet) readMembers(ctx context.Context) error {
	readAt := time.Now()
	states, err := f.store.NodeStates(ctx)
	if err != nil {
		return err
	}
	stale := map[string]bool{}
	f.mu.Lock()
	for id, m := range f.members {
		if stale[id] = !m.removed; m.removed && len(m.spots) == 0 && m.link == nil {
			delete(f.members, id)
		}
	}
	for _, state := range states {
		m := f.member(state.ID)
		if stale[m.ID] = m.NodeState != state || m.knownAt.IsZero(); !stale[m.ID] && readAt.After(m.knownAt) {
			m.knownAt = readAt
		}
	}
	f.mu.Unlock()
	for id, is := range stale {
		if !is {
			continue
		} else if _, err := f.readMember(ctx, id); err != nil && !errors.Is(err, uplink.ErrRemoved) {
			return err
		}
	}
	return nil
}

// until returns once a condition, which is asked under the lock, holds. It is asked again whenever a node comes or goes.
func (f *Fleet) until(ctx context.Context, holds func() bool) error {
	for {
		f.mu.Lock()
		changed, done := f.changed, holds()
		f.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (f *Fleet) keepReviewing() {
	for last := time.Now(); f.sleep(f.life, f.reviewInterval()) == nil; last = time.Now() {
		err := f.readMembers(f.life)
		f.mu.Lock()
		// No node can be admitted while the database is down, nor heard while this process stands still.
		if err != nil || time.Since(last) > f.lease() {
			f.listeningSince = time.Now()
		}
		f.mu.Unlock()
		for _, state := range f.review() {
			_ = f.lose(f.life, state) // or the next review does
		}
	}
}

func (f *Fleet) lose(ctx context.Context, state store.NodeState) error {
	lost, err := f.store.DemoteNode(ctx, state, store.Lost)
	record, _ := f.readMember(ctx, state.ID) // or the next review does
	if err == nil && lost {
		f.Log.Warn("a node was lost", "node", state.ID, "name", record.Name)
		f.record("node.lose", state.ID, record.Name)
	}
	return err
}

// LoseAllBut is for a machine that is its own only node, and loses none for its silence. Any other is a data folder that it once had.
func (f *Fleet) LoseAllBut(ctx context.Context, own string) error {
	states, err := f.store.NodeStates(ctx)
	for i := 0; i < len(states) && err == nil; i++ {
		if states[i].ID != own && states[i].Standing == store.Admitted {
			err = f.lose(ctx, states[i])
		}
	}
	return err
}

// review returns the nodes that no replica has heard from in time.
func (f *Fleet) review() (lost []store.NodeState) {
	peers := f.Replica.Peers()
	var silent []string
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, m := range f.members {
		switch quiet := min(time.Since(m.heardAt), time.Since(f.listeningSince)); {
		case m.Standing == store.Lost && !m.fencing:
			state := m.NodeState
			m.fencing = true
			f.spawn(func() { f.fence(m, state) })
		case m.Standing == store.Admitted && quiet > f.NodeTimeout && !f.Replica.Alone:
			if silent = append(silent, id); !slices.ContainsFunc(peers, func(p steward.Peer) bool { return !slices.Contains(p.Silent, id) }) {
				lost = append(lost, m.NodeState)
			}
		case m.Drain != store.NoDrain && m.usable():
			f.announce(m.nextToLeave())
		}
	}
	f.Replica.SetSilent(silent)
	return lost
}

func permitKey(node string) string { return "nodes/" + node }

// fence takes a lost node's last way of being confirmed, and waits until any confirmation that it has had has run out.
func (f *Fleet) fence(m *member, state store.NodeState) {
	err := f.bucket.Delete(f.life, permitKey(state.ID))
	if err == nil {
		// The tenth is for clocks that run at different rates, and for the pausing.
		err = f.sleep(f.life, f.lease()+f.lease()/10)
	}
	if err == nil {
		_, err = f.store.DemoteNode(f.life, state, store.Fenced)
	}
	if err != nil && f.life.Err() == nil {
		f.Log.Warn("cannot fence a lost node, and will try again", "node", state.ID, "error", err)
		_ = f.sleep(f.life, f.reportInterval())
	}
	_, _ = f.readMember(f.life, state.ID) // or the next review does
	f.mu.Lock()
	defer f.mu.Unlock()
	m.fencing = false
}
