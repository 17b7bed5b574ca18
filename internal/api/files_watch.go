package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var fileWatchRoutes = []route{
	fileVerb("watch", "watchFiles", "Follow the changes to a file or a directory.", apiv1.ScopeFilesRead, 0, watchFiles).
		answering(eventStream).withEvents(apiv1.WatchEvent{}),
	fileVerb("changes_enable", "enableFileChanges", "Remember which files change.", apiv1.ScopeFilesWrite, 0, enableChanges),
	fileVerb("changes_disable", "disableFileChanges", "Stop remembering which files change.", apiv1.ScopeFilesWrite, 0, disableChanges),
	fileVerb("modified", "listModifiedFiles", "List the files that have changed.", apiv1.ScopeFilesRead, 0, listModified),
}

func watchFiles(c *call, r apiv1.WatchFilesRequest) (none, error) {
	var out *eventWriter
	var seq uint64
	send := func(event apiv1.WatchEvent) error {
		var idLine string
		if event.Type != apiv1.EventAttached {
			seq++
			idLine = fmt.Sprintf("id: %d\n", seq)
		}
		data, _ := json.Marshal(event) // plain data, and on one line
		defer front.LimitWrite(c.w)()
		if !out.write(fmt.Appendf(nil, "event: %s\n%sdata: %s\n\n", event.Type, idLine, data)) {
			return front.ErrClientGone
		}
		return nil
	}
	begun := func() {
		event := apiv1.WatchEvent{Type: apiv1.EventResync, Reason: "file_watch_restarted"}
		if out == nil {
			c.streamed, out, event = true, openEventWriter(c.w, http.StatusOK), apiv1.WatchEvent{Type: apiv1.EventAttached}
		}
		_ = send(event) // a client that has left ends the context
	}
	err := c.Control.WatchFiles(c.ctx, c.place(r.FileAccess), r.Path, control.WatchOptions{Recursive: r.Recursive}, begun, func(event wire.FileEvent) error {
		return send(apiv1.WatchEvent{Type: apiv1.EventFile, Seq: seq + 1, Path: event.Path, Kind: apiv1.ChangeKind(event.Kind)})
	})
	if out == nil {
		return none{}, err
	}
	defer out.close()
	reason := "backend_closed"
	if err != nil {
		shown, w := c.explain(err)
		reason, _ = "error", send(apiv1.WatchEvent{Type: apiv1.EventError, StreamError: streamError(shown, w.eventCode)})
	}
	_ = send(apiv1.WatchEvent{Type: apiv1.EventClosed, Reason: reason})
	return none{}, nil
}

// presentUnixNano is null for 0.
func presentUnixNano(unixNano int64) *time.Time {
	if unixNano == 0 {
		return nil
	}
	return new(time.Unix(0, unixNano).UTC())
}

func presentTracking(state wire.TrackerState) apiv1.ChangeTracking {
	return apiv1.ChangeTracking{MonitoringEnabled: state.ObservedUnixNano != 0, ObservedSince: presentUnixNano(state.ObservedUnixNano)}
}

func enableChanges(c *call, r apiv1.TrackChangesRequest) (apiv1.ChangeTracking, error) {
	tracking := wire.Tracking{Roots: r.Roots, Include: r.IncludeGlobs, Exclude: r.ExcludeGlobs}
	state, err := c.Control.TrackChanges(c.ctx, c.place(r.FileAccess), tracking, r.UseDefaultExcludes == nil || *r.UseDefaultExcludes)
	return presentTracking(state), err
}

func disableChanges(c *call, r apiv1.FileAccess) (apiv1.ChangeTracking, error) {
	return apiv1.ChangeTracking{}, c.Control.UntrackChanges(c.ctx, c.place(r))
}

func listModified(c *call, r apiv1.ModifiedFilesRequest) (apiv1.ModifiedFiles, error) {
	query := control.ModifiedQuery{WindowSeconds: r.WindowSeconds, Since: r.Since, Cursor: r.Cursor}
	found, err := c.Control.ModifiedFiles(c.ctx, c.place(r.FileAccess), query)
	shown := apiv1.ModifiedFiles{
		Files: make([]apiv1.ModifiedFile, len(found.Files)), ChangeTracking: presentTracking(found.State),
		RetainedSince: presentUnixNano(found.State.RetainedUnixNano), Cursor: orNull(found.Cursor), Overflowed: found.State.Overflowed,
	}
	for i, file := range found.Files {
		kinds := make([]apiv1.ChangeKind, len(file.Kinds))
		for j, kind := range file.Kinds {
			kinds[j] = apiv1.ChangeKind(kind)
		}
		shown.Files[i] = apiv1.ModifiedFile{Path: file.Path, Root: file.Root, LastModifiedAt: presentUnixNano(file.LastUnixNano), Kinds: kinds}
	}
	return shown, err
}
