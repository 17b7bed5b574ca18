package agent

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// history returns the latest commands, newest first and without their environments.
func (t *processTable) history(limit int) (latest []wire.Process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	textBytes := 0
	for _, p := range slices.SortedFunc(maps.Values(t.byID), func(a, b *process) int { return b.started.Compare(a.started) }) {
		described := p.Process
		described.Env = nil
		if textBytes += textBytesOf(described); len(latest) >= limit || len(latest) > 0 && textBytes > maxListedTextBytes {
			break
		}
		latest = append(latest, described)
	}
	return latest
}

func (t *processTable) tail(id string, maxBytes int) (*wire.Tail, error) {
	p, err := t.find(id)
	if err != nil {
		return nil, err
	}
	// One run is spare, for the empty stdout before a first stderr.
	chunks, skipped, ended := p.output.Tail(maxBytes, wire.MaxTailRuns-1)
	tail := &wire.Tail{Skipped: skipped, Ended: ended}
	var stderr bool
	var run uint32
	for _, chunk := range chunks {
		if chunk.Stderr != stderr {
			tail.Runs, stderr, run = binary.BigEndian.AppendUint32(tail.Runs, run), !stderr, 0
		}
		tail.Data, run = append(tail.Data, chunk.Data...), run+uint32(len(chunk.Data))
	}
	tail.Runs = binary.BigEndian.AppendUint32(tail.Runs, run)
	return tail, nil
}
