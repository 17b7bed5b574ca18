package gateway

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	maxEvents    = 512
	maxRuleBytes = 300
)

// Event is a decision, and when it was made. The JSON is a stored format.
type Event struct {
	egress.Decision
	// Seq is higher than that of any earlier change.
	Seq   uint64    `json:"seq"`
	Count uint64    `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

func (e Event) key() egress.Decision { return e.Decision }
func (e Event) date() time.Time      { return e.Last }

// journal keeps what was allowed apart from the rest, so that a busy sandbox does not push its denials out.
type journal struct {
	mu              sync.Mutex
	lastSeq         uint64
	allowed, others *recent[egress.Decision, Event]
}

func newJournal(dir string) *journal {
	table := func(name string) *recent[egress.Decision, Event] {
		return &recent[egress.Decision, Event]{ledger: ledger[Event]{filepath.Join(dir, name), 1024}, capacity: maxEvents}
	}
	return &journal{allowed: table(allowedFile), others: table(deniedFile)}
}

func (j *journal) add(d egress.Decision) {
	d.Rule = strings.ToValidUTF8(d.Rule[:min(len(d.Rule), maxRuleBytes)], "")
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lastSeq == 0 {
		for _, e := range j.sorted() {
			j.lastSeq = e.Seq
		}
	}
	j.lastSeq++
	table, now := j.others, time.Now().UTC()
	if d.Outcome == egress.Allowed {
		table = j.allowed
	}
	table.update(d, func(e *Event) {
		*e = Event{Decision: d, Seq: j.lastSeq, Count: e.Count + 1, First: cmp.Or(e.First, now), Last: now}
	})
}

func (j *journal) all() []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.sorted()
}

// sorted needs j.mu.
func (j *journal) sorted() []Event {
	every := func(*Event) bool { return true }
	events := append(j.allowed.filter(every), j.others.filter(every)...)
	slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.Seq, b.Seq) })
	return events
}
