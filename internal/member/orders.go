package member

import (
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/timing"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

var errDeposed = errs.New(errs.Unavailable, "another replica has taken the project over: try again").With("reason", "replica_unreachable")

// check returns the tenure that a warrant is good for.
func (m *Member) check(w uplink.Warrant) (*tenure, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tenure
	if t == nil || !t.ready || t.Epoch != w.Epoch || t.ctx.Err() != nil || m.stopping {
		return nil, uplink.ErrNotAdmitted
	} else if w.Term < m.terms[w.Project] {
		return nil, errDeposed
	}
	m.terms[w.Project] = w.Term
	return t, nil
}

func (m *Member) noteUse(ids ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		m.usedAt[id] = time.Now()
	}
}

// perform does an order in its turn. Once begun, that ends only with the tenure, and not with the caller: the next steward repeats it.
func (m *Member) perform(caller context.Context, o uplink.Order, do func(context.Context) error) error {
	if _, err := m.check(o.Warrant); err != nil {
		return err
	}
	id := cmp.Or(o.Sandbox, o.Snapshot, o.Volume)
	if err := checkIDs(o); err != nil {
		return err
	}
	unlock, err := m.locks.Lock(caller, id)
	if err != nil {
		return err
	}
	defer unlock()
	t, err := m.check(o.Warrant)
	if err != nil || !m.beginOrder() {
		return cmp.Or[error](err, uplink.ErrNotAdmitted)
	}
	defer m.orders.Done()
	used := []string{id, o.Snapshot}
	for _, v := range o.Spec.Volumes.All() {
		used = append(used, node.VolumeID(v))
	}
	m.noteUse(used...)
	defer m.noteUse(used...)
	if err = do(t.ctx); t.ctx.Err() != nil {
		// The order may have given the sandbox its network after holdAll had cut that, or made it after holdAll had looked.
		if m.life.Err() == nil && o.Sandbox != "" {
			err = errors.Join(err, m.Node.Hold(m.life, o.Sandbox))
		}
		return errors.Join(uplink.ErrNotAdmitted, err)
	}
	return err
}

func (m *Member) beginOrder() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopping {
		m.orders.Add(1)
	}
	return !m.stopping
}

var idPattern = regexp.MustCompile(`^[\w-]*$`)

// checkIDs keeps a mistake of a replica's from naming a folder that is no sandbox's.
func checkIDs(o uplink.Order) error {
	if all := o.Sandbox + o.Snapshot + o.Volume; all == "" || !idPattern.MatchString(all) {
		return errors.New("the order has no valid ID")
	}
	return nil
}

// handlers fetch what an order needs from the replica that gave it.
func (m *Member) handlers(from *uplink.Session) uplink.Handlers {
	h, n, s := uplink.Handlers{}, m.Node, source{m, from}
	type (
		order  = uplink.Order
		result = uplink.Result
	)
	for call, do := range map[uplink.Call[order, result]]func(context.Context, order, *result) error{
		uplink.Status:  func(context.Context, order, *result) error { return nil },
		uplink.Create:  s.create,
		uplink.Pause:   func(ctx context.Context, o order, _ *result) error { return n.Pause(ctx, o.Sandbox) },
		uplink.Suspend: func(ctx context.Context, o order, _ *result) error { return n.Suspend(ctx, o.Sandbox, o.Spec) },
		uplink.Stop:    func(ctx context.Context, o order, _ *result) error { return n.Stop(ctx, o.Sandbox, o.Spec, o.Graceful) },
		uplink.Enforce: func(ctx context.Context, o order, _ *result) error { return n.SetPolicy(ctx, o.Sandbox, o.Policy) },
		uplink.Wake: func(ctx context.Context, o order, _ *result) error {
			m.beforeWriting(o.Spec)
			return n.Wake(ctx, o.Sandbox, o.Spec, o.Wake)
		},
		uplink.Snapshot: func(ctx context.Context, o order, _ *result) error {
			return n.Snapshot(ctx, o.Sandbox, o.Snapshot, o.Spec.Runtime, o.Save)
		},
		uplink.Rollback:       s.rollBack,
		uplink.Delete:         s.delete,
		uplink.Remove:         m.remove,
		uplink.Receive:        s.receiveSandbox,
		uplink.ReceiveVolumes: func(ctx context.Context, o order, _ *result) error { return s.receiveVolumes(ctx, o.Spec) },
		uplink.FormatVolume: func(ctx context.Context, o order, _ *result) error {
			return cmp.Or(n.DiscardVolume(ctx, o.Volume), n.CreateVolume(ctx, o.Volume, o.Spec.Runtime, o.Spec.Size.DiskMiB))
		},
	} {
		call.Handle(h, func(caller context.Context, o order) (r result, err error) {
			watch := timing.Start()
			err = m.perform(caller, o, func(ctx context.Context) error {
				err := do(timing.With(ctx, watch), o, &r)
				if err == nil && o.Sandbox != "" {
					r.Status, err = n.Status(ctx, o.Sandbox)
				}
				return err
			})
			r.Stages = watch.Stages()
			return r, err
		})
	}
	uplink.Survey.Handle(h, m.survey)
	uplink.Send.Handle(h, m.send)
	uplink.AwaitRoom.Handle(h, m.awaitRoom)
	uplink.Lend.Handle(h, func(ctx context.Context, o order) (uplink.Far, error) {
		if _, err := m.check(o.Warrant); err != nil {
			return nil, err
		}
		return n.Lend(ctx, o.Sandbox)
	})
	uplink.Observe.Handle(h, func(_ context.Context, o order) (uplink.Traffic, error) {
		return uplink.Traffic{Events: n.NetworkEvents(o.Sandbox), Stats: n.NetworkStats(o.Sandbox), MemoryBytes: n.MemoryBytes(o.Sandbox)}, nil
	})
	return h
}

func (m *Member) awaitRoom(ctx context.Context, o uplink.Order, w io.Writer) error {
	if _, err := m.check(o.Warrant); err != nil {
		return err
	}
	room, err := m.Node.AwaitRoom(ctx, node.Demand{Project: o.Project, Spec: o.Spec, From: o.From})
	if err != nil {
		return err
	}
	defer room.Started()
	if _, err = w.Write([]byte{1}); err == nil {
		<-ctx.Done()
	}
	return err
}

func (m *Member) remove(ctx context.Context, o uplink.Order, _ *uplink.Result) error {
	if o.Sandbox == "" {
		return m.Node.RemoveSnapshot(ctx, o.Snapshot)
	}
	return m.Node.Discard(ctx, o.Sandbox)
}

func (s source) create(ctx context.Context, o uplink.Order, r *uplink.Result) (err error) {
	if o.Snapshot != "" {
		if err = s.ensureSnapshot(ctx, o.Snapshot, !o.Wake.DiscardMemory); err == nil {
			r.Booted, err = s.Node.CreateFrom(ctx, o.Sandbox, o.Snapshot, o.Spec, o.Policy, o.Wake.DiscardMemory)
		}
		return err
	}
	s.beforeWriting(o.Spec)
	// The second try is for a root image that was evicted between the two calls.
	for range 2 {
		if err = s.ensureTemplate(ctx, o); err == nil {
			r.FromPool, err = s.Node.Create(ctx, o.Sandbox, o.Spec, o.Policy, o.Create)
		}
		if err == nil || errs.From(err).Detail("layer") == "" {
			break
		}
	}
	return err
}

func (s source) rollBack(ctx context.Context, o uplink.Order, _ *uplink.Result) error {
	if err := s.ensureSnapshot(ctx, o.Snapshot, true); err != nil {
		return err
	}
	return s.Node.Rollback(ctx, o.Sandbox, o.Snapshot, o.Spec, o.Policy, func() {})
}

func (s source) delete(ctx context.Context, o uplink.Order, _ *uplink.Result) error {
	if o.Template != nil {
		if err := s.ensureTemplate(ctx, o); err != nil {
			s.Log.Warn("cannot fetch the template that would replay a volume's journal", "sandbox", o.Sandbox, "error", err)
		}
	}
	s.beforeWriting(o.Spec)
	return s.Node.Delete(ctx, o.Sandbox, o.Spec)
}
