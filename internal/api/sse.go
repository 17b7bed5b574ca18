package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/packed"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	eventStream       = "text/event-stream"
	keepAliveInterval = 15 * time.Second
)

// streamForm is a way to put events on a reply.
type streamForm struct {
	mediaType string
	keepAlive []byte
	append    func([]byte, apiv1.Event) []byte
}

var (
	serverSent    = streamForm{eventStream, []byte(": keep-alive\n\n"), appendServerSent}
	binaryRecords = streamForm{packed.MediaType, packed.Record{Kind: packed.KeepAlive}.Append(nil), appendRecord}
)

func appendServerSent(text []byte, event apiv1.Event) []byte {
	text = fmt.Appendf(text, "event: %s\n", event.Type)
	if event.Seq != nil {
		text = fmt.Appendf(text, "id: %d\n", *event.Seq)
	}
	data, _ := json.Marshal(event) // plain data, and on one line
	return append(append(append(text, "data: "...), data...), "\n\n"...)
}

func appendRecord(to []byte, event apiv1.Event) []byte {
	record, isOutput := outputRecord(event)
	if !isOutput {
		record.Kind = packed.Event
		record.Data, _ = json.Marshal(event) // plain data
	}
	return record.Append(to)
}

func outputRecord(event apiv1.Event) (_ packed.Record, isOutput bool) {
	switch event.Type {
	case apiv1.EventStdout:
		return packed.Record{Kind: packed.Stdout, Seq: *event.Seq, Data: event.Data}, true
	case apiv1.EventStderr:
		return packed.Record{Kind: packed.Stderr, Seq: *event.Seq, Data: event.Data}, true
	default:
		return packed.Record{}, false
	}
}

// eventWriter writes events, and keep-alives that keep proxies from closing a quiet stream.
type eventWriter struct {
	form  streamForm
	added []byte

	mu        sync.Mutex
	w         http.ResponseWriter // nil once closed
	keepAlive *time.Timer
}

func openEventWriter(w http.ResponseWriter, status int) *eventWriter {
	return openStreamWriter(w, status, serverSent)
}

func openStreamWriter(w http.ResponseWriter, status int, form streamForm) *eventWriter {
	w.Header().Set("Content-Type", form.mediaType)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("X-Accel-Buffering", "no") // for nginx
	w.WriteHeader(status)
	out := &eventWriter{w: w, form: form}
	out.mu.Lock()
	defer out.mu.Unlock()
	out.keepAlive = time.AfterFunc(keepAliveInterval, func() { out.write(form.keepAlive) })
	return out
}

func (w *eventWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keepAlive.Stop()
	w.w = nil
}

func (w *eventWriter) add(events ...apiv1.Event) {
	for _, event := range events {
		w.added = w.form.append(w.added, event)
	}
}

func (w *eventWriter) hasRoom() bool { return len(w.added) < wire.BatchBytes }

// flush sends what was added, and reports whether the client is still there.
func (w *eventWriter) flush() bool {
	text := w.added
	w.added = text[:0]
	return w.write(text)
}

func (w *eventWriter) write(text []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.w == nil {
		return false
	}
	w.keepAlive.Reset(keepAliveInterval)
	_, err := w.w.Write(text)
	return err == nil && http.NewResponseController(w.w).Flush() == nil
}
