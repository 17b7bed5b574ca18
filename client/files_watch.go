package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Watch is the changes at a path. It is not safe for concurrent use, and the caller must close it.
type Watch struct {
	body  io.Closer
	lines *bufio.Scanner
}

// Watch returns once the changes to a file, or to what is in a directory, are being followed.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watch, error) {
	body, err := encode(apiv1.WatchFilesRequest{Path: path, Recursive: recursive, FileAccess: f.access})
	if err != nil {
		return nil, err
	}
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, f.client.base.String()+"/v1"+f.path("watch"), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	out.Header.Set("Content-Type", "application/json")
	in, err := f.client.send(out, f.client.token) //nolint:bodyclose // the Watch closes it
	if err != nil {
		return nil, err
	}
	w := &Watch{body: in.Body}
	w.lines = newEventReader(impatientReader{in.Body, func() { _ = w.Close() }}).lines
	return w, nil
}

// Next waits for an apiv1.EventFile, or an apiv1.EventResync if changes may have been missed. It gives io.EOF once the
// directory has gone away.
func (w *Watch) Next() (apiv1.WatchEvent, error) {
	for w.lines.Scan() {
		data, isData := bytes.CutPrefix(w.lines.Bytes(), []byte("data:"))
		if !isData {
			continue
		}
		var event apiv1.WatchEvent
		switch err := json.Unmarshal(data, &event); {
		case err != nil:
			return apiv1.WatchEvent{}, fmt.Errorf("the watch has an event that cannot be read: %w", err)
		case event.Type == apiv1.EventError && event.StreamError != nil:
			return apiv1.WatchEvent{}, &apiv1.Error{Code: apiv1.ErrorCode(event.Code), Message: event.Message, Retryable: event.Retryable, Details: event.Details}
		case event.Type == apiv1.EventClosed:
			return apiv1.WatchEvent{}, io.EOF
		case event.Type != apiv1.EventAttached:
			return event, nil
		}
	}
	return apiv1.WatchEvent{}, fmt.Errorf("the watch was cut off: %w", cmp.Or(w.lines.Err(), io.ErrUnexpectedEOF))
}

// Close ends the watch.
func (w *Watch) Close() error { return w.body.Close() }
