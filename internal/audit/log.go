package audit

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The actors that are not tokens.
const (
	Admin     = "admin"
	Guest     = "guest"
	Anonymous = "anonymous"
	Hutch     = "hutch"
)

// The limits of the record. docs/audit.md lists them.
const (
	// DefaultRetention is how long records are usually kept.
	DefaultRetention = 90 * 24 * time.Hour

	// writeDelay gathers records into one transaction, which no request waits for.
	writeDelay = 100 * time.Millisecond
	retryDelay = 5 * time.Second
	// maxQueued is only reached while the store cannot be written.
	maxQueued      = 1 << 14
	maxDetailBytes = 4096
	// pruneBatch keeps a transaction from holding the other writers up.
	pruneBatch = 2000
)

// tokenForm finds hutch's tokens, also one that was cut short.
var tokenForm = regexp.MustCompile(`(hutch|hutch_link|hutch_console|dpt)_[0-9a-f]{16,}`)

// Log appends to the chains. It is safe for concurrent use.
//
// Lock order: writing, then mu.
type Log struct {
	store *store.Store
	log   *slog.Logger

	writing sync.Mutex

	mu      sync.Mutex
	closed  bool
	queue   []apiv1.AuditRecord
	dropped map[string]int // by chain
	timer   *time.Timer    // nil unless a write is due
	written chan struct{}
	windows map[source]*window
}

// Open returns a log that must be closed before the store is.
func Open(records *store.Store, log *slog.Logger) *Log {
	l := &Log{store: records, log: log, dropped: map[string]int{}, written: make(chan struct{}), windows: map[source]*window{}}
	l.Add(own(apiv1.ServerChain, "server.start", nil))
	return l
}

func own(chain, action string, details map[string]string) apiv1.AuditRecord {
	return apiv1.AuditRecord{Chain: chain, Time: store.Now(), Actor: Hutch, Action: action, Outcome: apiv1.AuditOK, Details: details}
}

// Add takes a record, and gives it its time. It does not wait for the store.
func (l *Log) Add(r apiv1.AuditRecord) {
	r.Details = clean(r.Details)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enqueue(r)
}

// clean leaves what JSON carries unchanged, since the hash has to hold for an export too.
func clean(details map[string]string) map[string]string {
	cleaned := map[string]string{}
	for key, value := range details {
		if len(value) > maxDetailBytes {
			value = value[:maxDetailBytes] + "…"
		}
		if value != "" {
			cleaned[key] = tokenForm.ReplaceAllString(strings.ToValidUTF8(value, "\ufffd"), "${1}_***")
		}
	}
	return cleaned
}

// enqueue needs mu.
func (l *Log) enqueue(r apiv1.AuditRecord) {
	if r.Time = store.Now(); len(l.queue) < maxQueued {
		l.queue = append(l.queue, r)
	} else {
		l.dropped[r.Chain]++
	}
	l.writeAfter(writeDelay)
}

// writeAfter needs mu.
func (l *Log) writeAfter(delay time.Duration) {
	if l.timer != nil || l.closed {
		return
	}
	l.timer = time.AfterFunc(delay, func() {
		if err := l.Flush(context.Background()); err != nil {
			l.log.Error("cannot write the audit record, and will try again", "error", err)
		}
	})
}

// Flush stores the records that were added before it. Those that it cannot are kept for the next.
func (l *Log) Flush(ctx context.Context) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	batch, dropped := slices.Clip(l.queue), maps.Clone(l.dropped)
	l.mu.Unlock()
	taken := len(batch)
	for chain, count := range dropped {
		batch = append(batch, own(chain, "audit.dropped", map[string]string{"records": strconv.Itoa(count)}))
	}
	var err error
	if len(batch) > 0 {
		err = l.store.AppendAudit(ctx, batch, Hash)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	if err != nil {
		l.writeAfter(retryDelay)
		return err
	}
	for chain, count := range dropped {
		if l.dropped[chain] -= count; l.dropped[chain] == 0 {
			delete(l.dropped, chain)
		}
	}
	if l.queue = slices.Clone(l.queue[taken:]); len(l.queue)+len(l.dropped) > 0 {
		l.writeAfter(writeDelay)
	}
	if len(batch) > 0 {
		close(l.written)
		l.written = make(chan struct{})
	}
	return nil
}

// Written returns a channel that is closed when records are next stored.
func (l *Log) Written() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.written
}

// Close stores what is left. A server.start with no server.stop before it therefore shows a crash.
func (l *Log) Close() {
	l.mu.Lock()
	l.closed = true
	for from := range l.windows {
		l.closeWindow(from)
	}
	l.enqueue(own(apiv1.ServerChain, "server.stop", nil))
	l.mu.Unlock()
	if err := l.Flush(context.Background()); err != nil {
		l.log.Error("cannot write the last of the audit record", "error", err)
	}
}

// Prune removes the records from before a time, and says in each chain where it now starts.
func (l *Log) Prune(ctx context.Context, before time.Time) error {
	heads, err := l.store.AuditHeads(ctx, "", math.MaxInt)
	for _, head := range heads {
		err = errors.Join(err, l.pruneChain(ctx, head.Chain, before))
	}
	return err
}

func (l *Log) pruneChain(ctx context.Context, chain string, before time.Time) error {
	// Most chains have nothing that old, which their first two records show.
	for limit := 2; ; limit = pruneBatch {
		old, err := l.store.Audit(ctx, store.AuditQuery{Chain: chain}, limit)
		if young := slices.IndexFunc(old, func(r apiv1.AuditRecord) bool { return !r.Time.Before(before) }); young >= 0 {
			old = old[:young]
		}
		if err != nil || len(old) == 0 || len(old) == 1 && old[0].Action == actionPrune {
			return err
		} else if len(old) == limit && limit < pruneBatch {
			continue
		}
		last := old[len(old)-1]
		notice := own(chain, actionPrune, map[string]string{detailThroughSeq: strconv.FormatUint(last.Seq, 10), detailThroughHash: last.Hash})
		if err := l.store.CutAudit(ctx, last.Seq, notice, Hash); err != nil || len(old) < limit {
			return err
		}
	}
}
