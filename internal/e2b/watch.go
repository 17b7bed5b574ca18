package e2b

import (
	"context"
	"crypto/rand"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var watchRoutes = []route{
	serverStream("filesystem.Filesystem/WatchDir", watchDirectory),
	unary("filesystem.Filesystem/CreateWatcher", createWatcher),
	unary("filesystem.Filesystem/GetWatcherEvents", takeWatcherEvents),
	unary("filesystem.Filesystem/RemoveWatcher", removeWatcher),
}

// The limits of the watchers that a client polls. docs/e2b.md lists them.
const (
	maxWatchers       = 64 // in a sandbox
	maxUnfetchedBytes = 2 << 20
	watcherPatience   = time.Hour
	// eventOverheadBytes is about what one costs beyond its texts.
	eventOverheadBytes = 64
)

var errEventsLost = errs.New(errs.Conflict, "changes came faster than they were read, and some are lost: list the directory, and watch it again")

var eventTypes = map[string]string{
	wire.FileCreated: "EVENT_TYPE_CREATE", wire.FileModified: "EVENT_TYPE_WRITE", wire.FileRemoved: "EVENT_TYPE_REMOVE",
	wire.FileRenamed: "EVENT_TYPE_RENAME", wire.FileChmod: "EVENT_TYPE_CHMOD",
}

type watchRequest struct {
	pathRequest
	Recursive    bool `json:"recursive"`
	IncludeEntry bool `json:"includeEntry"`
	// AllowNetworkMounts is moot, since no directory is refused for its file system.
	AllowNetworkMounts bool `json:"allowNetworkMounts"`
}

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`

	bytes int
}

// prepareWatch returns a function that needs the request no more. That calls begun once.
func prepareWatch(c *call, r watchRequest) (func(ctx context.Context, begun func(), handle func(fileEvent) error) error, error) {
	root, err := c.stat(r.Path)
	if err != nil {
		return nil, err
	} else if !isDirectory(root) {
		return nil, errs.Field("path", "%q is not a directory", root.Path)
	}
	place, _ := c.locate(root.Path)
	return func(ctx context.Context, begun func(), handle func(fileEvent) error) error {
		return c.Control.WatchFiles(ctx, place, root.Path, r.Recursive, sync.OnceFunc(begun), func(change wire.FileEvent) error {
			if change.Kind == wire.FileUnknown {
				return errEventsLost
			}
			event := fileEvent{Name: path.Clean("./" + strings.TrimPrefix(change.Path, root.Path)), Type: eventTypes[change.Kind]}
			event.bytes = eventOverheadBytes + len(event.Name)
			if r.IncludeEntry && change.Kind != wire.FileRemoved && change.Kind != wire.FileRenamed {
				if info, err := c.Control.StatFile(ctx, place, change.Path); err == nil { // it may be gone again
					event.Entry = presentEntry(info)
					event.bytes += len(appendFrame(nil, plainFrame, event.Entry))
				}
			}
			return handle(event)
		})
	}, nil
}

func watchDirectory(c *call, r watchRequest, out *frameWriter) error {
	watch, err := prepareWatch(c, r)
	if err != nil {
		return err
	}
	begun := func() {
		_ = out.send(map[string]empty{"start": {}}) // a client that has left ends the context
		out.keepAlive(map[string]empty{"keepalive": {}})
	}
	return watch(c.ctx, begun, func(event fileEvent) error { return out.send(map[string]fileEvent{"filesystem": event}) })
}

// watcher holds events until they are fetched. Its set's lock guards it.
type watcher struct {
	events  []fileEvent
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

func (set *watcherSet) add(sandbox string, stop func()) (id string, err error) {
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
	set.bySandbox[sandbox][id] = &watcher{stop: stop, expiry: time.AfterFunc(watcherPatience, func() { _ = set.remove(sandbox, id) })}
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
	if w.bytes += event.bytes; w.bytes > maxUnfetchedBytes {
		return errEventsLost
	}
	w.events = append(w.events, event)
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
	id, err := set.add(sandbox, stop)
	if err != nil {
		stop()
		return reply, err
	}
	begun := make(chan error, 2)
	go func() {
		defer stop()
		err := watch(ctx, func() { begun <- nil }, func(event fileEvent) error {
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

func takeWatcherEvents(c *call, r watcherRequest) (map[string][]fileEvent, error) {
	events := []fileEvent{}
	err := c.watchers.with(c.sandbox, r.WatcherID, func(w *watcher) error {
		if w.expiry.Reset(watcherPatience); len(w.events) == 0 {
			return w.failure
		}
		events, w.events, w.bytes = w.events, nil, 0
		return nil
	})
	return map[string][]fileEvent{"events": events}, err
}

func removeWatcher(c *call, r watcherRequest) (empty, error) {
	return empty{}, c.watchers.remove(c.sandbox, r.WatcherID)
}
