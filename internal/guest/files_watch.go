package guest

import (
	"cmp"
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

var eventKinds = []string{wire.FileCreated, wire.FileModified, wire.FileRemoved, wire.FileRenamed, wire.FileChmod, wire.FileUnknown}

func checkKinds(kinds ...string) error {
	if len(kinds) > len(eventKinds) || slices.ContainsFunc(kinds, func(kind string) bool { return !slices.Contains(eventKinds, kind) }) {
		return violation("an unknown kind of change")
	}
	return nil
}

// Watch calls begun once a path is watched, and then handle for each change. It returns nil if the directory goes away.
func (c *Client) Watch(ctx context.Context, file wire.File, options wire.FilesRequest, begun func(), handle func(wire.FileEvent) error) error {
	f, err := c.beginOnFile(ctx, wire.OpWatch, file, options)
	if err != nil {
		return err
	}
	defer f.end()
	begun()
	return eachLine(f, func(event wire.FileEvent, _ int) error {
		if event.Kind == wire.FileMark && options.WatchName != "" {
			return handle(wire.FileEvent{Kind: wire.FileMark})
		} else if err := cmp.Or(checkPath(event.Path), checkKinds(event.Kind)); err != nil {
			return err
		}
		return handle(event)
	})
}

// Track has the guest remember which files change, as they are seen from place.
func (c *Client) Track(ctx context.Context, place wire.File, tracking wire.Tracking) (wire.TrackerState, error) {
	reply, err := c.askOnFile(ctx, wire.OpTrack, place, wire.FilesRequest{Tracking: tracking})
	return reply.Tracker, err
}

// Modified lists the files that have changed after a cursor, and since a time.
func (c *Client) Modified(
	ctx context.Context, place wire.File, after wire.Cursor, sinceUnixNano int64,
) (wire.TrackerState, []wire.Modification, error) {
	f, err := c.beginOnFile(ctx, wire.OpModified, place, wire.FilesRequest{After: after, SinceUnixNano: sinceUnixNano})
	if err != nil {
		return wire.TrackerState{}, nil, err
	}
	defer f.end()
	files, truncated, err := readList(f, func(m wire.Modification) error {
		return cmp.Or(checkPath(m.Path), checkPath(m.Root), checkKinds(m.Kinds...))
	})
	state := f.reply.Tracker
	state.Overflowed = state.Overflowed || truncated
	return state, files, err
}
