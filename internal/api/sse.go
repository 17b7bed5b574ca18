package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	eventStream       = "text/event-stream"
	keepAliveInterval = 15 * time.Second
)

// eventWriter writes server-sent events, and comments that keep proxies from closing a quiet stream.
type eventWriter struct {
	mu        sync.Mutex
	w         http.ResponseWriter // nil once closed
	keepAlive *time.Timer
}

func openEventWriter(w http.ResponseWriter, status int) *eventWriter {
	w.Header().Set("Content-Type", eventStream)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("X-Accel-Buffering", "no") // for nginx
	w.WriteHeader(status)
	out := &eventWriter{w: w}
	out.mu.Lock()
	defer out.mu.Unlock()
	out.keepAlive = time.AfterFunc(keepAliveInterval, func() { out.write([]byte(": keep-alive\n\n")) })
	return out
}

func (w *eventWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keepAlive.Stop()
	w.w = nil
}

// send reports whether the client is still there.
func (w *eventWriter) send(events ...apiv1.Event) bool {
	var text []byte
	for _, event := range events {
		text = fmt.Appendf(text, "event: %s\n", event.Type)
		if event.Seq != nil {
			text = fmt.Appendf(text, "id: %d\n", *event.Seq)
		}
		data, _ := json.Marshal(event) // plain data, and on one line
		text = fmt.Appendf(text, "data: %s\n\n", data)
	}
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
