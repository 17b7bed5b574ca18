package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/coder/websocket"
)

// This file speaks the WebSocket's JSON by hand, as http_test.go does HTTP.

type socket struct {
	conn *websocket.Conn
	ctx  context.Context
}

func (h *host) dial(t testing.TB, session reply, options *websocket.DialOptions) socket {
	t.Helper()
	ctx := bounded(t)
	conn, _, err := websocket.Dial(ctx, h.url+session.get("attach.url"), options) //nolint:bodyclose // Dial does
	check(t, err)
	conn.SetReadLimit(-1)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return socket{conn, ctx}
}

// open sends the token in the first frame, and reads the opening events.
func (h *host) open(t testing.TB, session reply) socket {
	t.Helper()
	s := h.dial(t, session, nil)
	s.send(t, `{"type":"attach","token":%q}`, session.get("attach.token"))
	equal(t, "the opening", names(s.until(t, "process_started")), "attached process_started")
	return s
}

func (s socket) send(t testing.TB, format string, args ...any) {
	t.Helper()
	check(t, s.conn.Write(s.ctx, websocket.MessageText, fmt.Appendf(nil, format, args...)))
}

func (s socket) input(t testing.TB, seq int, text string) {
	t.Helper()
	s.send(t, `{"type":"input","seq":%d,"data_base64":%q}`, seq, base64.StdEncoding.EncodeToString([]byte(text)))
}

func (s socket) until(t testing.TB, name string) (events []event) {
	t.Helper()
	for len(events) == 0 || events[len(events)-1].name != name {
		var e event
		_, text, err := s.conn.Read(s.ctx)
		if err != nil {
			t.Fatalf("%v after %v", err, events)
		}
		check(t, json.Unmarshal(text, &e.data))
		e.name, _ = e.data["type"].(string)
		events = append(events, e)
	}
	return events
}

func acknowledged(events []event) (text string) {
	for _, e := range events {
		if e.name == "input_accepted" || e.name == "control_accepted" {
			text += fmt.Sprint(e.name, " ", e.data["seq"], ";")
		}
	}
	return text
}

func (s sandbox) session(t testing.TB, kind, body string) reply {
	t.Helper()
	return s.call(t, http.MethodPost, s.path()+"/"+kind+"-sessions", body).expect(t, http.StatusCreated, "kind", kind)
}
