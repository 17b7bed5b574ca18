// Package steward decides which of a cluster's replicas acts for each project.
//
// The database does the deciding. A replica may write only while it has a row there, so one that the others have evicted can do no
// harm, however wrong they were to think it dead. No clock is compared with another machine's.
package steward

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// beatsPerTimeout may all be missed before a replica is evicted.
const beatsPerTimeout = 10

// Options describe a replica.
type Options struct {
	// Address is that of its cluster listener.
	Address string
	// Timeout is how long it may be silent.
	Timeout time.Duration
	// Alone is for the only one that there can be.
	Alone bool
	Log   *slog.Logger
}

// Replica is this process. It is safe for concurrent use.
type Replica struct {
	Options
	id    string
	store *store.Store

	adopt   func(ctx context.Context, project string) error
	life    context.Context
	end     context.CancelCauseFunc
	working sync.WaitGroup
	look    chan struct{}
	silent  atomic.Pointer[[]string]
	// lastBeat is when the last that succeeded ended.
	lastBeat time.Time
	// evicting has the IDs of the replicas whose evictions for silence are under way.
	evicting sync.Map

	mu     sync.Mutex
	peers  map[string]*Peer // with itself
	duties map[string]*duty // by project
}

// Peer is a replica.
type Peer struct {
	store.Replica
	// Life ends once it is known to be gone.
	Life context.Context

	end              context.CancelFunc
	metAt, changedAt time.Time
}

// duty is a project of this replica's. It keeps those for life.
type duty struct {
	term    int64
	adopted chan struct{}
}

// Enlist makes this process a replica. Start comes next, and Close last.
func Enlist(ctx context.Context, records *store.Store, o Options) (*Replica, error) {
	r := &Replica{Options: o, id: rand.Text(), store: records, look: make(chan struct{}, 1), peers: map[string]*Peer{}, duties: map[string]*duty{}}
	r.life, r.end = context.WithCancelCause(context.Background())
	r.silent.Store(new([]string))
	if err := records.Enlist(ctx, store.Replica{ID: r.id, Address: o.Address}, o.Alone); err != nil {
		return nil, err
	} else if err := r.beat(ctx); err != nil {
		return nil, err
	}
	r.working.Go(r.keepBeating)
	return r, nil
}

// Start has adopt called, once, for each project that falls to this replica. It comes before any Attend.
func (r *Replica) Start(adopt func(ctx context.Context, project string) error) {
	r.adopt = adopt
	r.working.Go(r.takeUnattended)
}

// Life ends, with the cause, when the replica can do nothing any more.
func (r *Replica) Life() context.Context { return r.life }

// Close leaves the replica's projects to the others.
func (r *Replica) Close() {
	r.mu.Lock() // so that no adoption begins after this
	r.end(errs.New(errs.Unavailable, "the server is stopping"))
	r.mu.Unlock()
	r.working.Wait()
	_ = r.store.Evict(context.Background(), r.id) // or they will
}

func (r *Replica) wait(also <-chan struct{}) bool {
	select {
	case <-r.life.Done():
	case <-also:
	case <-time.After(r.Timeout / beatsPerTimeout):
	}
	return r.life.Err() == nil
}

func (r *Replica) keepBeating() {
	for r.wait(nil) {
		if err := r.beat(r.life); errors.Is(err, store.ErrEvicted) {
			r.end(errs.New(errs.Unavailable, "this replica was silent for too long, and the others have taken its projects over: start it again"))
		}
	}
}

// forgiveSilence is for while the database is down or slow, when the others cannot beat either.
func (r *Replica) forgiveSilence() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.peers {
		p.changedAt = time.Time{}
	}
}

func (r *Replica) beat(ctx context.Context) error {
	began := time.Now()
	rows, err := r.store.Beat(ctx, *r.silent.Load())
	if err != nil || time.Since(r.lastBeat) > r.Timeout/2 {
		r.forgiveSilence()
	}
	if err != nil {
		return err
	}
	r.lastBeat = time.Now()
	for _, id := range r.note(rows, began) {
		// An eviction waits for any change that the other has left open, and this replica must go on beating meanwhile.
		if _, begun := r.evicting.LoadOrStore(id, true); !begun {
			r.working.Go(func() {
				defer r.evicting.Delete(id)
				r.Evict(r.life, id, "it has fallen silent")
			})
		}
	}
	return nil
}

// note returns the replicas that have not beaten in time. The rows may lack one that was met after they were asked for.
func (r *Replica) note(rows []store.Replica, askedAt time.Time) (silent []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, p := range r.peers {
		if p.metAt.Before(askedAt) && !slices.ContainsFunc(rows, func(row store.Replica) bool { return row.ID == id }) {
			r.forget(id)
		}
	}
	for _, row := range rows {
		p := r.peer(row)
		if p.changedAt.IsZero() || p.Beats != row.Beats {
			p.changedAt = time.Now()
		} else if time.Since(p.changedAt) > r.Timeout {
			silent = append(silent, row.ID)
		}
		p.Replica = row
	}
	return silent
}

// forget needs the lock.
func (r *Replica) forget(id string) {
	if p := r.peers[id]; p != nil {
		p.end()
		delete(r.peers, id)
	}
}

// peer needs the lock.
func (r *Replica) peer(row store.Replica) *Peer {
	if r.peers[row.ID] == nil {
		p := &Peer{Replica: row, metAt: time.Now()}
		p.Life, p.end = context.WithCancel(context.Background())
		r.peers[row.ID] = p
	}
	return r.peers[row.ID]
}

// Evict gives up on another replica, and reports whether it could.
func (r *Replica) Evict(ctx context.Context, id, why string) bool {
	if err := r.store.Evict(ctx, id); err != nil {
		return false
	}
	r.mu.Lock()
	r.forget(id)
	r.mu.Unlock()
	r.Log.Warn("a replica was evicted, and its projects will be taken over", "replica", id, "why", why)
	select {
	case r.look <- struct{}{}:
	default:
	}
	return true
}

// Peers returns all replicas, as of the last beat.
func (r *Replica) Peers() (peers []Peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.peers {
		peers = append(peers, *p)
	}
	return peers
}

// SetSilent tells the others which nodes this replica has not heard from.
func (r *Replica) SetSilent(nodes []string) { r.silent.Store(&nodes) }
