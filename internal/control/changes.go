package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// keptChanges are remembered of each project. A create makes about four.
	keptChanges = 16384
	// maxChangedSandboxes are in one answer.
	maxChangedSandboxes = 250
)

// changeLogs has a log for each project whose changes have been asked for. Its zero value is ready.
// Lock order: Control.mu, then changeLogs.mu.
type changeLogs struct {
	mu        sync.Mutex
	byProject map[string]*changeLog
}

type changeLog struct {
	// epoch tells its cursors from those of another server's log.
	epoch   string
	ids     []string // a ring
	count   uint64
	changed chan struct{}
}

// note comes after the change is stored.
func (l *changeLogs) note(project, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	log := l.byProject[project]
	if log == nil {
		return
	} else if len(log.ids) < keptChanges {
		log.ids = append(log.ids, id)
	}
	log.ids[log.count%keptChanges] = id
	log.count++
	close(log.changed)
	log.changed = make(chan struct{})
}

func (l *changeLogs) forget(project string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byProject, project)
}

// after returns the sandboxes noted since a cursor, and a channel that is closed at the next note.
func (l *changeLogs) after(project, cursor string) (ids map[string]bool, changes Changes, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byProject == nil {
		l.byProject = map[string]*changeLog{}
	}
	if l.byProject[project] == nil {
		l.byProject[project] = &changeLog{epoch: rand.Text(), changed: make(chan struct{})}
	}
	log := l.byProject[project]
	epoch, number, _ := strings.Cut(cursor, ".")
	next, err := strconv.ParseUint(number, 10, 64)
	if changes.Reset = err != nil || epoch != log.epoch || next > log.count || log.count-next > keptChanges; changes.Reset {
		next = log.count
	}
	for ids = map[string]bool{}; next < log.count && len(ids) < maxChangedSandboxes; next++ {
		ids[log.ids[next%keptChanges]] = true
	}
	changes.Cursor = fmt.Sprint(log.epoch, ".", next)
	return ids, changes, log.changed
}

// Changes are those to a project's sandboxes.
type Changes struct {
	Cursor string
	// Reset says that what happened before Cursor is not known.
	Reset   bool
	Changed []Sandbox
	Deleted []string
}

// Changes returns those since a cursor. If there is none, it waits that long for one.
func (c *Control) Changes(ctx context.Context, cursor string, wait time.Duration) (Changes, error) {
	who, err := permit(ctx, apiv1.ScopeRead)
	if err != nil {
		return Changes{}, err
	}
	for giveUp := time.After(wait); ; {
		ids, changes, changed := c.changes.after(who.project.ID, cursor)
		for id := range ids {
			if !who.sees(who.project.ID, id) {
				continue
			} else if record, err := c.store.Sandbox(ctx, id); errors.Is(err, errs.NotFound) {
				changes.Deleted = append(changes.Deleted, id)
			} else if err != nil {
				return Changes{}, err
			} else {
				changes.Changed = append(changes.Changed, c.describe(record))
			}
		}
		if cursor = changes.Cursor; changes.Reset || len(changes.Changed)+len(changes.Deleted) > 0 {
			return changes, nil
		} else if len(ids) > 0 {
			continue // there may be more behind those that the caller does not see
		}
		select {
		case <-changed:
		case <-giveUp:
			return changes, nil
		case <-c.serving.Done():
			return Changes{}, ErrClosing
		case <-ctx.Done():
			return Changes{}, context.Cause(ctx)
		}
	}
}
