package control

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	maxTrackedRoots = 64
	maxGlobs        = 256
	maxGlobBytes    = 1024
	// rewatchDelay paces a watch whose agent keeps hanging up.
	rewatchDelay = 100 * time.Millisecond
)

var defaultExcludes = []string{".git", "node_modules", "__pycache__", ".venv", ".cache"}

// WatchOptions qualify WatchFiles.
type WatchOptions struct {
	Recursive bool
	// Name is for MarkWatch.
	Name string
}

// WatchFiles passes handle each change at a path, until ctx ends, handle fails, or the directory goes away. It calls begun
// when it starts to watch, and again after each pause of the sandbox, around which changes may have been missed.
func (c *Control) WatchFiles(ctx context.Context, place Place, path string, o WatchOptions, begun func(), handle func(wire.FileEvent) error) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesRead, place, place.checkWatchable(), checkFilePath("path", path))
	if err != nil {
		return err
	}
	defer c.use(place.Sandbox)()
	for policy := wakeOrRefuse; ; policy = keepWaiting {
		agent, err := c.reach(ctx, place.Sandbox, policy)
		if err != nil {
			return err
		}
		if err := agent.Watch(ctx, at.file(path), wire.FilesRequest{Recursive: o.Recursive, WatchName: o.Name}, begun, handle); !errors.Is(err, guest.ErrDisconnected) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(rewatchDelay):
		}
	}
}

// MarkWatch has the watch of that name pass on every change that has been made so far, and then a wire.FileMark.
func (c *Control) MarkWatch(ctx context.Context, name string, place Place) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesRead, place, place.checkWatchable())
	if err != nil {
		return err
	}
	return c.onFile(ctx, at, "", func(ctx context.Context, agent *guest.Client, file wire.File) error {
		return agent.ChangeFile(ctx, wire.OpMark, file, wire.FilesRequest{WatchName: name})
	})
}

// TrackChanges has a sandbox remember which files change. A repeat of the last request keeps what is remembered, and any other
// starts afresh.
func (c *Control) TrackChanges(ctx context.Context, place Place, tracking wire.Tracking, withDefaults bool) (state wire.TrackerState, err error) {
	checks := []error{
		checkRange("roots", new(len(tracking.Roots)), 0, maxTrackedRoots),
		checkGlobs("include_globs", tracking.Include), checkGlobs("exclude_globs", tracking.Exclude),
	}
	for i, root := range tracking.Roots {
		checks = append(checks, checkFilePath(fmt.Sprintf("roots[%d]", i), root))
	}
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, append(checks, place.checkWatchable())...)
	if err != nil {
		return state, err
	}
	if withDefaults {
		tracking.Exclude = slices.Concat(tracking.Exclude, defaultExcludes)
	}
	err = c.onFile(ctx, at, "", func(ctx context.Context, agent *guest.Client, file wire.File) (err error) {
		state, err = agent.Track(ctx, file, tracking)
		return err
	})
	return state, err
}

func checkGlobs(field string, globs []string) error {
	if len(globs) > maxGlobs {
		return errs.Field(field, "has %d entries, and the limit is %d", len(globs), maxGlobs)
	}
	for _, glob := range globs {
		if err := checkText(field, glob, maxGlobBytes); err != nil {
			return err
		}
		for part := range strings.SplitSeq(glob, "/") {
			if _, err := path.Match(part, ""); err != nil || glob == "" {
				return errs.Field(field, "%.64q is not a glob such as *.go or src/**/test", glob)
			}
		}
	}
	return nil
}

// UntrackChanges ends the tracking, if there is any, and forgets what it found.
func (c *Control) UntrackChanges(ctx context.Context, place Place) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, place.checkWatchable())
	if err != nil {
		return err
	}
	return c.changeFile(ctx, wire.OpUntrack, "", at, "", wire.FilesRequest{})
}

// ModifiedQuery narrows the tracked changes down. Each part that is given applies.
type ModifiedQuery struct {
	WindowSeconds *int
	Since         *time.Time
	Cursor        string
}

// Modified is an answer to a ModifiedQuery. Without tracking it is the zero value.
type Modified struct {
	State  wire.TrackerState
	Files  []wire.Modification
	Cursor string
}

// ModifiedFiles lists the tracked files that have changed, the oldest change first.
func (c *Control) ModifiedFiles(ctx context.Context, place Place, query ModifiedQuery) (found Modified, err error) {
	after, err := parseChangesCursor(query.Cursor)
	at, err := c.locate(ctx, apiv1.ScopeFilesRead, place, err, place.checkWatchable(), checkRange("window_seconds", query.WindowSeconds, 0, math.MaxInt32))
	if err != nil {
		return found, err
	}
	var sinceUnixNano int64
	if query.Since != nil {
		sinceUnixNano = int64(query.Since.Sub(time.Unix(0, 0))) // unlike UnixNano, this is defined for any year
	}
	if query.WindowSeconds != nil {
		sinceUnixNano = max(sinceUnixNano, time.Now().Add(-time.Duration(*query.WindowSeconds)*time.Second).UnixNano())
	}
	err = c.onFile(ctx, at, "", func(ctx context.Context, agent *guest.Client, file wire.File) (err error) {
		found.State, found.Files, err = agent.Modified(ctx, file, after, sinceUnixNano)
		return err
	})
	if found.State.ObservedUnixNano != 0 {
		found.Cursor = fmt.Sprintf("%d.%d", found.State.ObservedUnixNano, found.State.Seq)
	}
	return found, err
}

func parseChangesCursor(text string) (wire.Cursor, error) {
	first, second, _ := strings.Cut(text, ".")
	observed, badObserved := strconv.ParseInt(first, 10, 64)
	seq, badSeq := strconv.ParseUint(second, 10, 64)
	if text != "" && (badObserved != nil || badSeq != nil) {
		return wire.Cursor{}, errs.Field("cursor", "must be the cursor of an earlier reply")
	}
	return wire.Cursor{ObservedUnixNano: observed, Seq: seq}, nil
}
