package control

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// leaseRetry comes after an action that failed, as a suspend does on a full disk.
const leaseRetry = time.Minute

// LeaseRequest gives a sandbox a time to run, as store.Lease describes.
type LeaseRequest struct {
	For                time.Duration
	Action             store.Action // Delete, Suspend or Stop
	Renewal, Retention time.Duration
}

func (r *LeaseRequest) check() error {
	if r == nil {
		return nil
	} else if !slices.Contains([]store.Action{store.Delete, store.Suspend, store.Stop}, r.Action) {
		return errs.Field("lease", "must end in delete, suspend or stop")
	}
	return firstError(checkDuration("timeout", r.For), checkDuration("timeout", r.Renewal), checkNotNegative("retention", int64(r.Retention)))
}

func (r *LeaseRequest) granted() store.Lease {
	if r == nil {
		return store.Lease{}
	}
	return store.Lease{Until: store.Now().Add(r.For), Action: r.Action, Renewal: r.Renewal, Retention: r.Retention}
}

// LeaseUpdate changes the parts that it has.
type LeaseUpdate struct {
	// For counts from the request. With OnlyLonger it does not shorten a lease, nor give one to a sandbox that has none.
	For        *time.Duration
	OnlyLonger bool
	// Renewal goes with For, to a sandbox that has no lease yet.
	Renewal time.Duration
	// Retention is 0 for none.
	Retention *time.Duration
}

func (u LeaseUpdate) check() error {
	return firstError(checkDuration("timeout", orZero(u.For)), checkNotNegative("retention", int64(orZero(u.Retention))))
}

func (u LeaseUpdate) change() (change store.LeaseChange) {
	if change = (store.LeaseChange{OnlyLater: u.OnlyLonger, Retention: u.Retention}); u.For != nil {
		change.Until, change.Renewal = store.Now().Add(*u.For), u.Renewal
	}
	return change
}

func changedLease(lease store.Lease, change store.LeaseChange) store.Lease {
	if isLater := !lease.Until.IsZero() && change.Until.After(lease.Until); isLater || !change.Until.IsZero() && !change.OnlyLater {
		lease.Until, lease.Action, lease.Renewal = change.Until, cmp.Or(lease.Action, store.Delete), cmp.Or(lease.Renewal, change.Renewal)
	}
	lease.Retention = *cmp.Or(change.Retention, &lease.Retention)
	return lease
}

// leaseOfFork is the source's, unless the request has an end of its own.
func leaseOfFork(source store.Sandbox, r ForkRequest) store.Lease {
	lease := source.Lifetime.Lease
	if r.Lifetime != 0 {
		lease = store.Lease{}
	} else if source.State != store.Running {
		lease = changedLease(lease, renewalOf(lease))
	}
	return changedLease(lease, r.Lease.change())
}

func renewalOf(lease store.Lease) store.LeaseChange {
	return store.LeaseChange{Until: store.Now().Add(lease.Renewal), OnlyLater: true}
}

// renewLease is for a sandbox that has been woken, whose lease may have run out while it rested.
func (c *Control) renewLease(ctx context.Context, sandbox store.Sandbox) error {
	lease := sandbox.Lifetime.Lease
	if lease.Until.IsZero() || sandbox.State == store.Running {
		return nil
	}
	// A rollback may have changed the settings since the operation began.
	sandbox, err := c.store.Sandbox(ctx, sandbox.ID)
	if err != nil {
		return err
	}
	return c.apply(ctx, sandbox, store.Changes{Lease: renewalOf(lease)})
}

// nextByLease is empty if the lease asks nothing of the sandbox as it is.
func (e *entry) nextByLease() (action store.Action, at time.Time) {
	lease := e.lifetime.Lease
	// One that nobody meant to keep must not stay for having crashed, or for a restart of the host.
	leased := e.state == store.Running || lease.Action == store.Delete && e.endedByItself
	switch {
	case leased && !lease.Until.IsZero() && lease.Until.Before(e.leaseRetryAt):
		return lease.Action, e.leaseRetryAt
	case leased && !lease.Until.IsZero():
		return lease.Action, lease.Until
	case lease.Retention != 0 && atRest(store.Sandbox{Condition: store.Condition{State: e.state}}):
		return store.Delete, e.changedAt.Add(lease.Retention)
	default:
		return "", time.Time{}
	}
}
