package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const exited = "data: {\"type\":\"process_exited\",\"exit_code\":3}\n\n"

// scripted answers each request with the next reply, and notes what it was asked. A reply is a status, a space and a body.
func scripted(t *testing.T, replies ...string) (*Client, *[]*http.Request) {
	var asked []*http.Request
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked = append(asked, r); len(asked) > len(replies) {
			t.Errorf("one request too many: %s", r.URL)
			w.WriteHeader(http.StatusTeapot)
			return
		}
		var status int
		head, body, _ := strings.Cut(replies[len(asked)-1], " ")
		if _, err := fmt.Sscan(head, &status); err != nil {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	c, err := New(server.URL+"/v1/", "secret")
	if err != nil {
		t.Fatal(err)
	}
	return c, &asked
}

func handle(token string) string {
	return `201 {"process_id":"p","attach":{"events_url":"/events","token":"` + token + `"}}`
}

func TestAStreamIsResumedWithoutLossOrRepeat(t *testing.T) {
	c, asked := scripted(t,
		"hang up", handle("first"),
		"200 id: 1\ndata: {\"type\":\"stdout\",\"data_base64\":\"YQ==\"}\n\n: keep-alive\n\nid: 2\ndata: {\"type\":\"stdout\",\"data_base64\":\"Yg==\"}\n",
		`401 {"error":{"code":"unauthorized","details":[{"key":"reason","value":"token_expired"}]}}`, handle("second"),
		`503 {"error":{"code":"service_unavailable","retryable":true}}`,
		"200 id: 2\r\ndata: {\"type\":\"stdout\",\"data_base64\":\"Yg==\"}\r\n\r\n"+exited,
	)
	var stdout bytes.Buffer
	exit, err := c.Exec(t.Context(), "s", apiv1.CreateCommandRequest{}, &stdout, nil)
	if err != nil || exit.ExitCode != 3 || exit.OutputTruncated || stdout.String() != "ab" {
		t.Fatalf("got %q, %+v, %v", &stdout, exit, err)
	}
	header := func(i int, name string) string { return (*asked)[i].Header.Get(name) }
	if key := header(0, "Idempotency-Key"); key == "" || header(1, "Idempotency-Key") != key {
		t.Error("the command was asked for under different keys")
	}
	if header(6, "Last-Event-ID") != "1" || header(6, "Authorization") != "Bearer second" {
		t.Errorf("it resumed with %v", (*asked)[6].Header)
	}
}

func TestAGapIsRememberedAcrossConnections(t *testing.T) {
	c, _ := scripted(t, handle("t"), "200 id: 9\ndata: {\"type\":\"resync_required\"}\n\n", "200 "+exited)
	if exit, err := c.Exec(t.Context(), "s", apiv1.CreateCommandRequest{}, nil, nil); err != nil || !exit.OutputTruncated {
		t.Errorf("got %+v, %v", exit, err)
	}
}

func TestWhatIsNotSafeIsNotRepeated(t *testing.T) {
	c, _ := scripted(t, "hang up", `409 {"code":"conflict","message":"no"}`, "200 <html>")
	if _, err := c.Run(t.Context(), apiv1.RunRequest{}); err == nil {
		t.Error("a run whose reply was lost succeeded")
	}
	if refusal, ok := errors.AsType[*apiv1.Error](c.Pause(t.Context(), "s")); !ok || refusal.Code != apiv1.CodeConflict {
		t.Errorf("got %v", refusal)
	}
	if _, err := c.Sandbox(t.Context(), "s"); err == nil {
		t.Error("a page was taken for a sandbox")
	}
}

func TestAnIDStaysOneSegment(t *testing.T) {
	c, asked := scripted(t, "200 {}")
	if _, err := c.Sandbox(t.Context(), "../a:wake?b#c"); err != nil || (*asked)[0].RequestURI != "/v1/sandboxes/..%2Fa%3Awake%3Fb%23c" {
		t.Errorf("asked for %s: %v", (*asked)[0].RequestURI, err)
	}
}

func TestOnlyUTF8IsSent(t *testing.T) {
	for text, valid := range map[string]bool{"é": true, "\uFFFD": true, `\ufffd`: true, `\\ufffd`: true, "\xff": false, "\\\xff": false} {
		if _, err := encode([]string{text}); (err == nil) != valid {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

// A stream that is cut anywhere gives a prefix of the events that the whole gives.
func FuzzEventReader(f *testing.F) {
	f.Add("id: 1\nevent: stdout\ndata: {\"type\":\"stdout\",\"data_base64\":\"YQ==\"}\n\n: comment\n\n"+exited, uint(70))
	f.Fuzz(func(t *testing.T, stream string, cut uint) {
		read := func(text string) (events string) {
			for reader := newEventReader(strings.NewReader(text)); ; {
				id, event, err := reader.next()
				if err != nil {
					return events
				}
				events += fmt.Sprintf("%q %q %q\n", id, event.Type, event.Data)
			}
		}
		part := strings.TrimSuffix(stream[:cut%uint(len(stream)+1)], "\r")
		if !strings.HasPrefix(read(stream), read(part)) {
			t.Errorf("%q gave %s", part, read(part))
		}
	})
}

func TestACallIsRepeatedIfItsServerDiesOnAConnectionThatWasInUse(t *testing.T) {
	var keys []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if keys = append(keys, r.Header.Get("Idempotency-Key")); len(keys) == 2 {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "{}")
	}))
	defer server.Close()
	var dials atomic.Int32
	c, err := New(server.URL, "", WithHTTPClient(&http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1) == 2 {
				return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}))
	for i := 0; i < 2 && err == nil; i++ {
		_, err = c.BeginCreate(t.Context(), apiv1.CreateSandboxRequest{})
	}
	if err != nil || len(keys) != 3 || keys[1] != keys[2] {
		t.Errorf("got %v, after the keys %q", err, keys)
	}
}
