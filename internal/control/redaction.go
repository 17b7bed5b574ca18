package control

import (
	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/mask"
)

// terminalLeakBytes are shown at once, even if they could start a value. Otherwise a key that does would not be echoed.
const terminalLeakBytes = 2

// redaction masks a command's events.
//
// Bytes that could start a value go out with a later event, so what a client has after an event depends on earlier ones. A
// resumed stream therefore reads the guest's output from the oldest that is kept, and drops what the client has had.
type redaction struct {
	filters   [2]*mask.Filter // by EventStdout and EventStderr
	afterSeq  uint64
	lastSeq   uint64
	truncated bool
}

func newRedaction(hide *mask.Mask, terminal bool, afterSeq uint64) *redaction {
	leakBytes := 0
	if terminal {
		leakBytes = terminalLeakBytes
	}
	return &redaction{filters: [2]*mask.Filter{hide.Filter(leakBytes), hide.Filter(leakBytes)}, afterSeq: afterSeq}
}

// apply returns the events, if any, that the client gets for one of the guest's.
func (r *redaction) apply(e Event) (events []Event) {
	output := func(kind EventKind, seq uint64, data []byte) {
		if r.lastSeq = seq; seq > r.afterSeq && len(data) > 0 {
			events = append(events, Event{Kind: kind, Seq: seq, Data: data})
		}
	}
	switch e.Kind {
	case EventStdout, EventStderr:
		output(e.Kind, e.Seq, r.filters[e.Kind].Push(e.Data))
		return events
	case EventGap:
		for _, filter := range r.filters {
			filter.Gap()
		}
		if r.lastSeq = e.Seq; e.Seq <= r.afterSeq {
			return nil
		}
		r.truncated = true
	case EventExit:
		// The two ends take the numbers after the guest's last.
		for kind, filter := range r.filters {
			output(EventKind(kind), r.lastSeq+1, filter.End())
		}
		if r.afterSeq > r.lastSeq {
			events, r.truncated = append(events, Event{Kind: EventGap, Seq: r.lastSeq}), true
		}
		e.Truncated = r.truncated
	}
	return append(events, e)
}

// redactBuild masks what goes to report. end must be called after the last event.
func redactBuild(hide *mask.Mask, report func(build.Event)) (masked func(build.Event), end func()) {
	if hide == nil {
		return report, func() {}
	}
	filters := map[bool]*mask.Filter{false: hide.Filter(0), true: hide.Filter(0)}
	output := func(stderr bool, data []byte) {
		if len(data) > 0 {
			report(build.Event{Kind: build.EventOutput, Stderr: stderr, Data: data})
		}
	}
	end = func() {
		output(false, filters[false].End())
		output(true, filters[true].End())
	}
	return func(e build.Event) {
		if e.Kind == build.EventOutput {
			output(e.Stderr, filters[e.Stderr].Push(e.Data))
			return
		}
		if e.Kind == build.EventStep {
			end()
		}
		e.Text = hide.String(e.Text)
		report(e)
	}, end
}
