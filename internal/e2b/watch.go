package e2b

import (
	"cmp"
	"context"
	"path"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var watchRoutes = []route{
	serverStream("filesystem.Filesystem/WatchDir", watchDirectory),
	unary("filesystem.Filesystem/CreateWatcher", createWatcher),
	unary("filesystem.Filesystem/GetWatcherEvents", takeWatcherEvents),
	unary("filesystem.Filesystem/RemoveWatcher", removeWatcher),
}

var (
	errEventsLost  = errs.New(errs.Conflict, "changes came faster than they were read, and some are lost: list the directory, and watch it again")
	errWatchBroken = errs.New(errs.Conflict, "the sandbox was paused or copied, and changes may be lost: list the directory, and watch it again")
)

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
}

// watch is one that has been checked, and needs its request no more.
type watch struct {
	watchRequest
	control *control.Control
	place   control.Place
	root    string
}

func prepareWatch(c *call, r watchRequest) (watch, error) {
	root, err := c.stat(r.Path)
	if err == nil && !isDirectory(root) {
		err = errs.Field("path", "%q is not a directory", root.Path)
	}
	place, _ := c.locate(root.Path)
	return watch{r, c.Control, place, root.Path}, err
}

// run calls begun once. With a name, it passes handle an empty event for each mark.
func (w watch) run(ctx context.Context, name string, begun func(), handle func(fileEvent) error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	// This wire has no way to say that a watch goes on after a gap.
	next := begun
	began := func() {
		next()
		next = func() { end(errWatchBroken) }
	}
	err := w.control.WatchFiles(ctx, w.place, w.root, control.WatchOptions{Recursive: w.Recursive, Name: name}, began, func(change wire.FileEvent) error {
		switch change.Kind {
		case wire.FileUnknown:
			return errEventsLost
		case wire.FileMark:
			return handle(fileEvent{})
		}
		event := fileEvent{Name: path.Clean("./" + strings.TrimPrefix(change.Path, w.root)), Type: eventTypes[change.Kind]}
		if w.IncludeEntry && change.Kind != wire.FileRemoved && change.Kind != wire.FileRenamed {
			if info, err := w.control.StatFile(ctx, w.place, change.Path); err == nil { // it may be gone again
				event.Entry = presentEntry(info)
			}
		}
		return handle(event)
	})
	return cmp.Or(context.Cause(ctx), err)
}

func watchDirectory(c *call, r watchRequest, out *frameWriter) error {
	w, err := prepareWatch(c, r)
	if err != nil {
		return err
	}
	begun := func() {
		_ = out.send(map[string]empty{"start": {}}) // a client that has left ends the context
		out.keepAlive(map[string]empty{"keepalive": {}})
	}
	return w.run(c.ctx, "", begun, func(event fileEvent) error { return out.send(map[string]fileEvent{"filesystem": event}) })
}
