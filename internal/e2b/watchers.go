package e2b

import (
	"crypto/rand"
	"encoding/json"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The limits of the watchers that a client polls. docs/e2b.md lists them.
const (
	maxWatchers       = 64 // in a sandbox
	maxUnfetchedBytes = 2 << 20
	watcherPatience   = time.Hour
	// markPatience is how long a poll waits for changes that are on their way.
	markPatience = 5 * time.Second
)

// watcher holds events until they are fetched. Its set's lock guards it.
type watcher struct {
	place   control.Place
	marked  chan struct{}
	events  []json.RawMessage
	bytes   int
	failure error
	stop    func()
	expiry  *time.Timer
}

// watcherSet's zero value is ready.
type watcherSet struct {
	mu        sync.Mutex
	bySandbox map[string]map[string]*watcher
}

func (set *watcherSet) add(place control.Place, stop func()) (id string, err error) {
	sandbox := place.Sandbox
	set.mu.Lock()
	defer set.mu.Unlock()
	if len(set.bySandbox[sandbox]) >= maxWatchers {
		return "", errs.New(errs.Conflict, "the sandbox has %d watchers, which is the limit: stop some", maxWatchers)
	} else if set.bySandbox == nil {
		set.bySandbox = map[string]map[string]*watcher{}
	}
	if set.bySandbox[sandbox] == nil {
		set.bySandbox[sandbox] = map[string]*watcher{}
	}
	id = rand.Text()
	set.bySandbox[sandbox][id] = &watcher{
		place: place, marked: make(chan struct{}), stop: stop, expiry: time.AfterFunc(watcherPatience, func() { _ = set.remove(sandbox, id) }),
	}
	return id, nil
}

func (set *watcherSet) with(sandbox, id string, use func(*watcher) error) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	if w := set.bySandbox[sandbox][id]; w != nil {
		return use(w)
	}
	return errs.New(errs.NotFound, "there is no watcher %.64q: it was stopped, went unread for an hour, or ended with the server", id)
}

func (set *watcherSet) remove(sandbox, id string) error {
	return set.with(sandbox, id, func(w *watcher) error {
		w.expiry.Stop()
		w.stop()
		if delete(set.bySandbox[sandbox], id); len(set.bySandbox[sandbox]) == 0 {
			delete(set.bySandbox, sandbox)
		}
		return nil
	})
}

func (w *watcher) keep(event fileEvent) error {
	if event.Type == "" {
		close(w.marked)
		w.marked = make(chan struct{})
		return nil
	}
	text, _ := json.Marshal(event) // plain data
	if w.bytes += len(text); w.bytes > maxUnfetchedBytes {
		return errEventsLost
	}
	w.events = append(w.events, text)
	return nil
}

type watcherRequest struct {
	WatcherID string `json:"watcherId"`
}

func createWatcher(c *call, r watchRequest) (reply watcherRequest, err error) {
	watch, err := prepareWatch(c, r)
	if err != nil {
		return reply, err
	}
	ctx, stop, err := c.outlast()
	if err != nil {
		return reply, err
	}
	set, sandbox := &c.watchers, c.sandbox
	id, err := set.add(watch.place, stop)
	if err != nil {
		stop()
		return reply, err
	}
	begun := make(chan error, 2)
	go func() {
		defer stop()
		err := watch.run(ctx, id, func() { begun <- nil }, func(event fileEvent) error {
			return set.with(sandbox, id, func(w *watcher) error { return w.keep(event) })
		})
		if begun <- err; isGone(err) {
			_ = set.remove(sandbox, id)
		}
		_ = set.with(sandbox, id, func(w *watcher) error { w.failure = err; return nil }) // it may have been removed
	}()
	if err := <-begun; err != nil {
		_ = set.remove(sandbox, id)
		return reply, err
	}
	return watcherRequest{id}, nil
}

// takeWatcherEvents has every change that was made before the call, as programs that write and then poll expect.
func takeWatcherEvents(c *call, r watcherRequest) (map[string][]json.RawMessage, error) {
	var before watcher
	if err := c.watchers.with(c.sandbox, r.WatcherID, func(w *watcher) error { before = *w; return nil }); err != nil {
		return nil, err
	} else if err := c.Control.MarkWatch(c.ctx, r.WatcherID, before.place); err == nil {
		select {
		case <-before.marked:
		case <-time.After(markPatience):
		}
	} else if !isMissing(err) { // the watch has ended, or is being made again after a pause
		return nil, err
	}
	events := []json.RawMessage{}
	err := c.watchers.with(c.sandbox, r.WatcherID, func(w *watcher) error {
		if w.expiry.Reset(watcherPatience); len(w.events) == 0 {
			return w.failure
		}
		events, w.events, w.bytes = w.events, nil, 0
		return nil
	})
	return map[string][]json.RawMessage{"events": events}, err
}

func removeWatcher(c *call, r watcherRequest) (empty, error) {
	return empty{}, c.watchers.remove(c.sandbox, r.WatcherID)
}
