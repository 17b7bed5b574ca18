// Package admission decides when a host has the memory for one more sandbox, and makes the rest wait their turn.
//
// Lock order: Queue.mu, then whatever the measuring function takes.
package admission

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The usual values of Options. docs/limits.md lists these, and the next.
const (
	DefaultOvercommit = 16.0
	DefaultWait       = 30 * time.Second
)

const (
	maxWaiting        = 4096
	maxWaitingByParty = 256
	// startBytes is the least that a sandbox counts as using until it can be measured.
	startBytes = 128 << 20
	// recheckInterval is for memory that a running sandbox or another program gives back, of which nothing tells.
	recheckInterval = 250 * time.Millisecond
)

// Options are the operator's settings.
type Options struct {
	// BudgetBytes is what all sandboxes may really use. To a node, 0 is all that HostMemory gives.
	BudgetBytes int64
	// Overcommit times the budget is what their sizes may add up to.
	Overcommit float64
	Wait       time.Duration
}

// Usage is that of the sandboxes in memory.
type Usage struct {
	PromisedBytes, UsedBytes int64
	// SpareBytes is what the host can still give, whoever has the rest.
	SpareBytes int64
}

// Queue is safe for concurrent use.
type Queue struct {
	options Options
	measure func() Usage

	mu sync.Mutex
	// lines take turns: one that has been served goes to the back.
	lines                     []*line
	waiting                   int
	startingUse, startingSize int64
	recheck                   *time.Timer
	// lastUsage is what the last in line was judged by.
	lastUsage Usage
}

type line struct {
	party   string
	tickets []*ticket
}

type ticket struct {
	sizeBytes, useBytes int64
	admitted            chan struct{}
}

// New returns an empty queue.
func New(options Options, measure func() Usage) *Queue {
	q := &Queue{options: options, measure: measure}
	q.recheck = time.AfterFunc(time.Hour, q.Recheck)
	q.recheck.Stop()
	return q
}

// Enter returns once a sandbox of that size may start, which will at once use useBytes if that is known. Call started when it
// has, or never will.
func (q *Queue) Enter(ctx context.Context, party string, sizeBytes, useBytes int64) (started func(), err error) {
	if sizeBytes > q.options.BudgetBytes {
		return nil, errs.New(errs.Precondition, "a sandbox of %d MiB cannot fit in this host's %d MiB: ask for less memory",
			sizeBytes>>20, q.options.BudgetBytes>>20).With("reason", "host_too_small")
	}
	t := &ticket{sizeBytes, max(startBytes, min(useBytes, sizeBytes)), make(chan struct{})}
	if !q.join(party, t) {
		return nil, full("and too many requests are waiting")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, q.options.Wait, full("and no room came free within "+q.options.Wait.String()))
	defer cancel()
	select {
	case <-t.admitted:
	case <-ctx.Done():
		if q.leave(t) {
			return nil, context.Cause(ctx)
		}
	}
	return sync.OnceFunc(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.startingUse, q.startingSize = q.startingUse-t.useBytes, q.startingSize-sizeBytes
		q.advance()
	}), nil
}

func full(why string) error {
	return errs.New(errs.Exhausted, "the host's memory is full, %s: delete or suspend a sandbox, or try again", why).With("reason", "host_full")
}

func (q *Queue) join(party string, t *ticket) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	at := slices.IndexFunc(q.lines, func(l *line) bool { return l.party == party })
	if q.waiting >= maxWaiting || at >= 0 && len(q.lines[at].tickets) >= maxWaitingByParty {
		return false
	} else if at < 0 {
		at, q.lines = len(q.lines), append(q.lines, &line{party: party})
	}
	q.lines[at].tickets = append(q.lines[at].tickets, t)
	q.waiting++
	q.advance()
	return true
}

// leave is false for a ticket that has just been admitted.
func (q *Queue) leave(t *ticket) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, l := range q.lines {
		if at := slices.Index(l.tickets, t); at >= 0 {
			if l.tickets = slices.Delete(l.tickets, at, at+1); len(l.tickets) == 0 {
				q.lines = slices.Delete(q.lines, i, i+1)
			}
			q.waiting--
			q.advance()
			return true
		}
	}
	return false
}

// Recheck is for when a sandbox has left memory.
func (q *Queue) Recheck() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.advance()
}

// Room is the memory that is left once one more sandbox has started. It may be negative.
func (q *Queue) Room() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.room(q.measure()) - startBytes
}

// LastRoom is Room for one who has just entered, by the measurement that let it in.
func (q *Queue) LastRoom() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.room(q.lastUsage) - startBytes
}

// advance lets no small sandbox pass a large one, which would then never start. It needs q.mu.
func (q *Queue) advance() {
	if q.waiting == 0 {
		return
	}
	for q.lastUsage = q.measure(); q.waiting > 0; q.waiting-- {
		first := q.lines[0]
		if !q.fits(q.lastUsage, first.tickets[0]) {
			q.recheck.Reset(recheckInterval)
			return
		}
		q.startingUse, q.startingSize = q.startingUse+first.tickets[0].useBytes, q.startingSize+first.tickets[0].sizeBytes
		close(first.tickets[0].admitted)
		if q.lines, first.tickets = q.lines[1:], first.tickets[1:]; len(first.tickets) > 0 {
			q.lines = append(q.lines, first)
		}
	}
}

func (q *Queue) fits(usage Usage, t *ticket) bool {
	return float64(usage.PromisedBytes+q.startingSize+t.sizeBytes) <= q.options.Overcommit*float64(q.options.BudgetBytes) && t.useBytes <= q.room(usage)
}

func (q *Queue) room(usage Usage) int64 {
	return min(q.options.BudgetBytes-usage.UsedBytes, usage.SpareBytes) - q.startingUse
}
