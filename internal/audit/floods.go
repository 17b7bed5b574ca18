package audit

import (
	"maps"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// DetailRequestID differs for each request, and so does not make two records differ.
const DetailRequestID = "request_id"

// docs/audit.md lists these.
const (
	windowLength = 10 * time.Minute
	maxPerWindow = 128
	// maxWindows bounds their memory. Further sources share one for each chain.
	maxWindows = 2048
)

// source is whoever could cause records without end. It has the outcome and the action, so that a flood of one kind
// cannot hide another.
type source struct{ chain, actor, sandbox, action, outcome string }

// window is what a source has done lately.
type window struct {
	seen             map[string]bool // by hash
	repeats, omitted int
	timer            *time.Timer
}

// AddBounded is Add for what costs its source nothing. In each window, a repeat is only counted, as is all that follows the
// first maxPerWindow records.
func (l *Log) AddBounded(r apiv1.AuditRecord) {
	r.Details = clean(r.Details)
	essence := r
	essence.Details = maps.Clone(r.Details)
	delete(essence.Details, DetailRequestID)
	key, from := Hash(essence), source{chain: r.Chain, actor: r.Actor, action: r.Action, outcome: r.Outcome}
	// Any other actor can name sandboxes at will.
	if r.Actor == Guest {
		from.sandbox = r.SandboxID
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch w := l.windowOf(from); {
	case w.seen[key]:
		w.repeats++
	case len(w.seen) >= maxPerWindow:
		w.omitted++
	default:
		w.seen[key] = true
		l.enqueue(r)
	}
}

// windowOf needs mu.
func (l *Log) windowOf(from source) *window {
	if l.windows[from] == nil && len(l.windows) >= maxWindows {
		from = source{chain: from.chain}
	}
	if l.windows[from] == nil {
		l.windows[from] = &window{seen: map[string]bool{}, timer: time.AfterFunc(windowLength, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.closeWindow(from)
		})}
	}
	return l.windows[from]
}

// closeWindow needs mu.
func (l *Log) closeWindow(from source) {
	w := l.windows[from]
	if w == nil {
		return // Close came first
	}
	w.timer.Stop()
	if delete(l.windows, from); w.repeats+w.omitted > 0 {
		summary := own(from.chain, "audit.summary", clean(map[string]string{
			"actor": from.actor, "action": from.action, "outcome": from.outcome, "repeats": strconv.Itoa(w.repeats), "omitted": strconv.Itoa(w.omitted),
		}))
		summary.SandboxID = from.sandbox
		l.enqueue(summary)
	}
}
