// Package member makes a host's node one of a cluster's. It dials every replica, obeys those that are its sandboxes' stewards, and
// holds all sandboxes still whenever it cannot be sure that the cluster has not given them to another node.
package member

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/keyed"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

const (
	// DefaultCacheMiB is the usual value of Options.CacheBytes.
	DefaultCacheMiB = 20 << 10

	retryPause = 500 * time.Millisecond
	// orderGrace is how long a stopping node works on.
	orderGrace = 10 * time.Second
)

// Options are what a member is made of.
type Options struct {
	Data        datadir.Dir
	Node        *node.Node
	Description store.NodeDescription
	// Seeds are addresses at which some replica answers.
	Seeds []string
	// CacheBytes bounds the copies of what the bucket has, that no sandbox needs.
	CacheBytes int64
	Log        *slog.Logger
}

// Member is safe for concurrent use.
type Member struct {
	Options
	identity atomic.Pointer[credentials]

	life    context.Context
	end     context.CancelCauseFunc
	working sync.WaitGroup
	// locks are by the ID of a sandbox, a snapshot or a volume, or by a digest. Lock order: a sandbox's, then any other's, then a file's.
	locks    keyed.Mutex
	surveyor parcel.Surveyor
	news     newsQueue
	// recovered says that the machines of an earlier process have been taken over.
	recovered bool

	mu     sync.Mutex
	links  map[string]*link // by address
	tenure *tenure          // nil unless it is admitted
	// changed is closed when a link or the tenure has.
	changed  chan struct{}
	interval time.Duration
	stopping bool
	orders   sync.WaitGroup
	terms    map[string]int64 // the highest of each project's
	// usedAt keeps tidy from what an order has made since the cluster was asked, and tells what was used last.
	usedAt map[string]time.Time
	// volumes has the digest of each image that is as the bucket had it.
	volumes map[string]string
}

// Start needs an identity in the data folder. Close comes last.
func Start(o Options) (*Member, error) {
	m := &Member{
		Options: o, links: map[string]*link{}, changed: make(chan struct{}), interval: time.Second,
		terms: map[string]int64{}, usedAt: map[string]time.Time{}, volumes: map[string]string{}, news: newsQueue{due: make(chan struct{}, 1)},
	}
	own, err := readCredentials(o.Data)
	if err != nil {
		return nil, err
	}
	m.identity.Store(own)
	if err := m.openCache(); err != nil {
		return nil, err
	}
	o.Node.ServeGateways(m.secret, m.news.addDecision)
	m.life, m.end = context.WithCancelCause(context.Background())
	for _, chore := range []func(){m.keepLinks, m.keepAdmitted, m.keepCertificate, m.keepTelling} {
		m.working.Go(chore)
	}
	return m, nil
}

// Life ends, with the cause, when the node can be no member any more.
func (m *Member) Life() context.Context { return m.life }

// Ready reports whether the node takes orders.
func (m *Member) Ready() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ready()
}

func (m *Member) ready() bool {
	return m.tenure != nil && m.tenure.ready && slices.ContainsFunc(m.connected(), func(l *link) bool { return l.toldReady == m.tenure })
}

// AwaitReady returns once it does.
func (m *Member) AwaitReady(ctx context.Context) error { return m.until(ctx, m.ready) }

// Drain returns once other nodes have all of this one's sandboxes.
func (m *Member) Drain(ctx context.Context) error {
	for {
		left, err := ask(ctx, m, uplink.Leave, uplink.None{})
		if err == nil && left == 0 {
			return nil
		} else if !sleep(ctx, retryPause) {
			return errors.Join(errs.New(errs.Unavailable, "the drain did not finish, and %d sandboxes are left", left), err)
		}
	}
}

// Close lets the orders under way end, for a while. The sandboxes run on.
func (m *Member) Close() {
	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	stop := func() { m.end(errors.New("the node is stopping")) }
	defer time.AfterFunc(orderGrace, stop).Stop()
	m.orders.Wait()
	stop()
	m.working.Wait()
}

// notify needs the lock.
func (m *Member) notify() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// until returns once a condition, which is asked under the lock, holds. It fails once the member's life has ended, even then.
func (m *Member) until(ctx context.Context, holds func() bool) error {
	for {
		m.mu.Lock()
		changed, done := m.changed, holds()
		m.mu.Unlock()
		if done {
			return context.Cause(m.life)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-m.life.Done():
			return context.Cause(m.life)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
