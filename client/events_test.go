package client

import (
	"bytes"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/packed"
)

func eventRecord(text string) []byte {
	return packed.Record{Kind: packed.Event, Data: []byte(text)}.Append(nil)
}

func outputRecord(seq uint64, text string) []byte {
	return packed.Record{Kind: packed.Stdout, Seq: seq, Data: []byte(text)}.Append(nil)
}

var (
	commandRecord = eventRecord(`{"type":"command","command":{"process_id":"p","attach":{"events_url":"/events","token":"own"}}}`)
	lastRecords   = slices.Concat(eventRecord(`{"type":"process_exited","exit_code":3}`), eventRecord(`{"type":"closed"}`))
)

// streaming answers each request with the next series of records. It notes what it was asked, and counts its connections.
func streaming(t *testing.T, replies ...[]byte) (*Client, *[]*http.Request, *atomic.Int32) {
	var asked []*http.Request
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked = append(asked, r); len(asked) > len(replies) {
			w.WriteHeader(http.StatusTeapot)
			return
		}
		w.Header().Set("Content-Type", packed.MediaType)
		_, _ = w.Write(replies[len(asked)-1])
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	c, err := New(server.URL, "secret")
	if err != nil {
		t.Fatal(err)
	}
	return c, &asked, &connections
}

func TestExecIsOneRequestOnAConnectionThatIsKept(t *testing.T) {
	whole := slices.Concat(commandRecord, outputRecord(1, "a"), packed.Record{Kind: packed.KeepAlive}.Append(nil), lastRecords)
	c, _, connections := streaming(t, whole, whole)
	for range 2 {
		var stdout bytes.Buffer
		if exit, err := c.Exec(t.Context(), "s", apiv1.CreateCommandRequest{}, &stdout, nil); err != nil || exit.ExitCode != 3 || stdout.String() != "a" {
			t.Fatalf("got %q, %+v, %v", &stdout, exit, err)
		}
	}
	if connections.Load() != 1 {
		t.Errorf("it took %d connections", connections.Load())
	}
}

func TestTheOneRequestIsResumedWhereverItBreaks(t *testing.T) {
	rotated := eventRecord(`{"type":"error","code":"unauthorized","details":[{"key":"reason","value":"token_rotated"}]}`)
	for _, ending := range [][]byte{outputRecord(2, "bb")[:packed.HeaderBytes+1], rotated} {
		c, asked, _ := streaming(t, commandRecord[:20], slices.Concat(commandRecord, outputRecord(1, "aa"), ending), slices.Concat(outputRecord(2, "bb"), lastRecords))
		command, err := c.StartCommand(t.Context(), "s", apiv1.CreateCommandRequest{})
		if err != nil {
			t.Fatal(err)
		}
		var kept [][]byte
		_, err = command.Follow(t.Context(), func(event apiv1.Event) error { kept = append(kept, event.Data); return nil })
		if got := string(bytes.Join(kept, nil)); err != nil || got != "aabb" {
			t.Fatalf("got %q, %v", got, err)
		}
		header := func(i int, name string) string { return (*asked)[i].Header.Get(name) }
		if key := header(0, "Idempotency-Key"); key == "" || header(1, "Idempotency-Key") != key {
			t.Error("the command was asked for under different keys")
		}
		if header(2, "Last-Event-ID") != "1" || header(2, "Authorization") != "Bearer own" {
			t.Errorf("it resumed with %v", (*asked)[2].Header)
		}
	}
}
