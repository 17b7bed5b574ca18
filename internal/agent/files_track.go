package agent

import (
	"container/list"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// maxCatchUpSteps reads more events than Linux queues, and yet ends while a command keeps making them.
const maxCatchUpSteps = 128

// tracking is the sandbox's one tracker, if it has one.
var tracking struct {
	mu      sync.Mutex
	current *tracker
}

// tracker remembers the last paths that changed.
type tracker struct {
	wire.Tracking
	user    account.Account
	watcher watcher
	stop    func()

	// watcher.mu guards the rest.
	state   wire.TrackerState
	lostSeq uint64
	changes list.List // of *trackedChange, oldest first
	byPath  map[string]*list.Element
}

type trackedChange struct {
	wire.Modification
	seq uint64
}

func trackChanges(f *fileCall) (*wire.Reply, error) {
	wanted := f.Tracking
	if len(wanted.Roots) == 0 {
		wanted.Roots = []string{""}
	}
	for i, root := range wanted.Roots {
		wanted.Roots[i] = tidy(within(f.dir, root))
	}
	tracking.mu.Lock()
	defer tracking.mu.Unlock()
	t := tracking.current
	if t == nil || !reflect.DeepEqual(t.Tracking, wanted) || !reflect.DeepEqual(t.user, f.user) || !t.whole() {
		next, err := startTracker(f.user, wanted)
		if err != nil {
			return nil, err
		} else if t != nil {
			t.stop()
		}
		t, tracking.current = next, next
	}
	t.watcher.mu.Lock()
	defer t.watcher.mu.Unlock()
	return &wire.Reply{Files: &wire.FilesReply{Tracker: t.state}}, nil
}

func untrackChanges(*fileCall) (*wire.Reply, error) {
	tracking.mu.Lock()
	defer tracking.mu.Unlock()
	if tracking.current != nil {
		tracking.current.stop()
		tracking.current = nil
	}
	return done, nil
}

func newTracker(wanted wire.Tracking) *tracker {
	t := &tracker{Tracking: wanted, byPath: map[string]*list.Element{}}
	t.state.ObservedUnixNano = time.Now().UnixNano()
	t.state.RetainedUnixNano = t.state.ObservedUnixNano
	t.watcher.report = t.record
	t.watcher.descend = func(path string) bool {
		_, name := t.split(path)
		return !matchAny(t.Exclude, name)
	}
	return t
}

func startTracker(user account.Account, wanted wire.Tracking) (*tracker, error) {
	t := newTracker(wanted)
	t.user = user
	if err := t.watcher.open(t.Roots...); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		// However it ends, a query still reads what is queued, and finds which roots are gone.
		_ = user.Do(func() error { return t.watcher.run(ctx, func() error { return nil }) })
	})
	t.stop = func() {
		cancel()
		running.Wait()
		t.watcher.close()
	}
	return t, nil
}

// whole catches up with the changes that have been made by now, and reports whether every root is still watched.
func (t *tracker) whole() bool {
	err := t.user.Do(func() error {
		for range maxCatchUpSteps {
			if more, err := t.watcher.step(); !more {
				return err
			}
		}
		return nil
	})
	t.watcher.mu.Lock()
	defer t.watcher.mu.Unlock()
	watched := t.watcher.rootPaths()
	return err == nil && !slices.ContainsFunc(t.Roots, func(root string) bool { return !slices.Contains(watched, root) })
}

// split returns the nearest root of a path, and the path's name below that.
func (t *tracker) split(path string) (root, name string) {
	for _, candidate := range t.Roots {
		if rest, below := strings.CutPrefix(path+"/", strings.TrimSuffix(candidate, "/")+"/"); below && len(candidate) > len(root) {
			root, name = candidate, strings.TrimSuffix(rest, "/")
		}
	}
	return root, name
}

func (t *tracker) record(event wire.FileEvent, isDir bool) {
	now := time.Now().UnixNano()
	t.state.Seq++
	root, name := t.split(event.Path)
	switch {
	case event.Kind == wire.FileUnknown:
		t.lose(t.state.Seq, now)
		return
	case matchAny(t.Exclude, name):
		return
	case isDir && event.Kind != wire.FileRenamed: // only then do its files have no events of their own
		return
	case !isDir && len(t.Include) > 0 && !matchAny(t.Include, name):
		return
	}
	element := t.byPath[event.Path]
	if element == nil {
		element = t.changes.PushBack(&trackedChange{Modification: wire.Modification{Path: event.Path, Root: root}})
		t.byPath[event.Path] = element
	}
	t.changes.MoveToBack(element)
	change := element.Value.(*trackedChange)
	change.seq, change.LastUnixNano = t.state.Seq, now
	if !slices.Contains(change.Kinds, event.Kind) {
		change.Kinds = append(change.Kinds, event.Kind)
	}
	if t.changes.Len() > wire.MaxListed {
		oldest := t.changes.Remove(t.changes.Front()).(*trackedChange)
		delete(t.byPath, oldest.Path)
		t.lose(oldest.seq, oldest.LastUnixNano)
	}
}

func (t *tracker) lose(seq uint64, unixNano int64) {
	t.lostSeq, t.state.RetainedUnixNano = max(t.lostSeq, seq), max(t.state.RetainedUnixNano, unixNano)
}

// since returns the paths that have changed after a cursor and since a time, oldest first.
func (t *tracker) since(after wire.Cursor, unixNano int64) (state wire.TrackerState, found []wire.Modification) {
	t.watcher.mu.Lock()
	defer t.watcher.mu.Unlock()
	state = t.state
	if after.ObservedUnixNano != state.ObservedUnixNano {
		state.Overflowed, after.Seq = after.ObservedUnixNano != 0, 0
	}
	state.Overflowed = state.Overflowed || t.lostSeq > after.Seq && state.RetainedUnixNano >= unixNano
	for element := t.changes.Front(); element != nil; element = element.Next() {
		if change := element.Value.(*trackedChange); change.seq > after.Seq && change.LastUnixNano >= unixNano {
			found = append(found, change.Modification)
		}
	}
	return state, found
}

func listModified(f *fileCall) (*wire.Reply, error) {
	var reply wire.FilesReply
	var found []wire.Modification
	tracking.mu.Lock()
	t := tracking.current
	if t != nil {
		whole := t.whole()
		reply.Tracker, found = t.since(f.After, f.SinceUnixNano)
		reply.Tracker.Overflowed = reply.Tracker.Overflowed || !whole
	}
	tracking.mu.Unlock()
	if t != nil && !reflect.DeepEqual(t.user, f.user) {
		found = slices.DeleteFunc(found, func(m wire.Modification) bool { return !mayList(filepath.Dir(m.Path)) })
	}
	return nil, sendLines(f, &reply, found)
}

// mayList reports whether the user may read a directory, or the nearest above it that is still there.
func mayList(dir string) bool {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) && dir != "/" {
		return mayList(filepath.Dir(dir))
	}
	return err == nil && file.Close() == nil
}
