package webhook

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// maxAtOnce is for each webhook. There is no bound on all together, which slow receivers could use up.
	maxAtOnce = 8
	// claimTime is well above Timeout. After it, any server may take over from one that died.
	claimTime = time.Minute
	// maxSleep heeds the wall clock, and finds what other servers have left.
	maxSleep   = time.Minute
	errorPause = 5 * time.Second
)

// Attempt makes one, and returns the delivery as Settle does. After an error, the delivery is due again when its claim runs out.
type Attempt func(context.Context, store.Delivery) (store.Delivery, error)

// Dispatcher claims the deliveries that are due, and has each attempted. It is safe for concurrent use.
type Dispatcher struct {
	store   *store.Store
	server  string
	attempt Attempt
	log     *slog.Logger

	look     chan struct{}
	attempts sync.WaitGroup

	mu       sync.Mutex
	underWay map[string]int // by webhook
	settled  chan struct{}
}

// NewDispatcher takes a name that is the server's alone, and the same after a restart.
func NewDispatcher(records *store.Store, server string, attempt Attempt, log *slog.Logger) *Dispatcher {
	d := &Dispatcher{
		store: records, server: server, attempt: attempt, log: log,
		look: make(chan struct{}, 1), underWay: map[string]int{}, settled: make(chan struct{}),
	}
	records.WatchDeliveries(d.lookSoon)
	return d
}

func (d *Dispatcher) lookSoon() {
	select {
	case d.look <- struct{}{}:
	default:
	}
}

// Settled returns a channel that is closed when the next attempt has ended. Call it before reading the record.
func (d *Dispatcher) Settled() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.settled
}

// Run works until ctx ends. An attempt that is then cut short does not count, and the next Run makes it again.
func (d *Dispatcher) Run(ctx context.Context) {
	defer d.attempts.Wait()
	d.report(ctx, d.store.ReleaseDeliveries(ctx, d.server))
	for ctx.Err() == nil {
		sleep, err := d.dispatch(ctx)
		look := d.look
		if d.report(ctx, err); err != nil {
			sleep, look = errorPause, nil
		}
		select {
		case <-ctx.Done():
		case <-look:
		case <-time.After(sleep):
		}
	}
}

func (d *Dispatcher) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		d.log.Error("cannot work on webhooks' deliveries, and will try again", "error", err)
	}
}

// dispatch starts what it can, and says how long it is until more falls due.
func (d *Dispatcher) dispatch(ctx context.Context) (time.Duration, error) {
	now := store.Now()
	backlogs, err := d.store.Backlogs(ctx, now)
	if err != nil {
		return 0, err
	}
	var due []store.Delivery
	next := now.Add(maxSleep)
	for _, backlog := range backlogs {
		if !backlog.NextAt.IsZero() && backlog.NextAt.Before(next) {
			next = backlog.NextAt
		}
		if room := maxAtOnce - d.count(backlog.WebhookID, 0); backlog.HasDue && room > 0 {
			some, err := d.store.DueDeliveries(ctx, backlog.WebhookID, now, room)
			if err != nil {
				return 0, err
			}
			due = append(due, some...)
		}
	}
	if len(due) > 0 {
		due, err = d.store.ClaimDeliveries(ctx, due, d.server, store.Now().Add(claimTime))
	}
	for _, claimed := range due {
		d.count(claimed.WebhookID, +1)
		d.attempts.Go(func() { d.deliver(ctx, claimed) })
	}
	return time.Until(next), err
}

// count changes the number of a webhook's attempts that are under way, and returns it.
func (d *Dispatcher) count(webhookID string, change int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.underWay[webhookID] += change; d.underWay[webhookID] == 0 {
		delete(d.underWay, webhookID)
	}
	return d.underWay[webhookID]
}

func (d *Dispatcher) deliver(ctx context.Context, claimed store.Delivery) {
	settled, err := d.attempt(ctx, claimed)
	if err == nil {
		err = d.store.SettleDelivery(ctx, claimed, settled)
	}
	d.report(ctx, err)
	d.count(claimed.WebhookID, -1)
	d.lookSoon()
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.settled)
	d.settled = make(chan struct{})
}
