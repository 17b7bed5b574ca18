package agent

import (
	"sync"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// maxStepsToMark reads more than the kernel's queue holds, and so ends even while changes keep coming.
const maxStepsToMark = 256

// namedWatches has a *func() error for each name.
var namedWatches sync.Map

// nameWatch lets markWatch bring a watcher up to date and call mark, until forget.
func nameWatch(name string, w *watcher, mark func() error) (forget func()) {
	var marking sync.Mutex
	forgotten := false
	catchUp := func() error {
		marking.Lock()
		defer marking.Unlock()
		if forgotten {
			return errNoSuchWatch
		}
		for steps, more := 0, true; more && steps < maxStepsToMark; steps++ {
			more, _ = w.step() // the watch itself meets a lasting fault
		}
		return mark()
	}
	namedWatches.Store(name, &catchUp)
	return func() {
		namedWatches.CompareAndDelete(name, &catchUp)
		marking.Lock()
		defer marking.Unlock()
		forgotten = true
	}
}

var errNoSuchWatch = fail(wire.ReasonPathNotFound, "there is no such watch")

func markWatch(f *fileCall) (*wire.Reply, error) {
	catchUp, found := namedWatches.Load(f.WatchName)
	if !found {
		return nil, errNoSuchWatch
	}
	return done, (*catchUp.(*func() error))()
}
