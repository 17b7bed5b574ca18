package wire

import (
	"errors"
	"sync/atomic"

	"github.com/libp2p/go-yamux/v5"
)

// yamux widens the window of a stream whose reader keeps up. The peer can provoke that, so a session has a budget for it.
const (
	maxWindowBytes = 1 << 20
	maxGrowthBytes = 4 << 20
)

var errNoGrowth = errors.New("the session's windows are as wide as they may be")

// streamWindow is one stream's share of the budget.
type streamWindow struct {
	session *atomic.Int64
	opened  atomic.Bool
	grown   atomic.Int64 // negative once the stream has ended
}

func newWindowBudget() func() (yamux.MemoryManager, error) {
	var session atomic.Int64
	return func() (yamux.MemoryManager, error) { return &streamWindow{session: &session}, nil }
}

// ReserveMemory is called for the first window, which is always granted, and then for each widening.
func (w *streamWindow) ReserveMemory(size int, _ uint8) error {
	if !w.opened.Swap(true) {
		return nil
	}
	grown := w.grown.Load()
	if w.session.Add(int64(size)) > maxGrowthBytes || grown < 0 || !w.grown.CompareAndSwap(grown, grown+int64(size)) {
		w.session.Add(-int64(size))
		return errNoGrowth
	}
	return nil
}

// ReleaseMemory leaves it to Done, since a window never narrows.
func (*streamWindow) ReleaseMemory(int) {}

func (w *streamWindow) Done() { w.session.Add(-max(0, w.grown.Swap(-1))) }
