package simulated

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/uplink"
)

func TestLostFilesAndOtherReplicas(t *testing.T) {
	inOneCluster(t, map[string]func(*testing.T, *cluster){"stop": testStopWithoutFiles, "doors": testDoorsOfAnotherReplica})
}

func testStopWithoutFiles(t *testing.T, c *cluster) {
	var saves atomic.Int32
	crashing := named("crashing")
	crashing.handlers = func(n *fakeNode, h uplink.Handlers, _ *uplink.Session) {
		uplink.Survey.Handle(h, func(ctx context.Context, o uplink.Order) (store.Contents, error) {
			saves.Add(1)
			return n.survey(ctx, o)
		})
	}
	n := c.addNode(crashing)
	id := c.savedOnce(on(n))
	c.failWithoutFiles(n, id)

	check(t, c.Stop(t.Context(), id))
	eventually(t, "it has still failed", func() bool { return c.sandbox(id).State == apiv1.StateFailed })
	if count := saves.Load(); count != 1 {
		t.Errorf("the sandbox was saved %d times, and should have been only by its suspend", count)
	}
}

// These two learn whose a request is later than other doors do.
func testDoorsOfAnotherReplica(t *testing.T, c *cluster) {
	id := c.create(on(c.addNode(named("host")))).ID
	other := c.addReplica()
	post := func(path, body string, want int) []byte {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, other.url+path, strings.NewReader(body))
		check(t, err)
		request.Header = http.Header{
			"Authorization": {"Bearer " + c.adminToken}, apiv1.HeaderProject: {c.project},
			"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		}
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		if check(t, err); response.StatusCode != want {
			t.Fatalf("%s answers %s: %s", path, response.Status, answer)
		}
		return answer
	}
	post("/mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","clientInfo":{"name":"t","version":"1"}}}`, http.StatusOK)

	// A port's session needs no guest, and only the steward gets as far as to refuse its stream.
	var session apiv1.Session
	check(t, json.Unmarshal(post("/v1/sandboxes/"+id+"/port-sessions", `{"port":80,"protocol":"tcp"}`, http.StatusCreated), &session))
	conn, _, err := websocket.Dial(t.Context(), other.url+"/v1/sessions/"+session.ID+"/attach", nil) //nolint:bodyclose // the connection has it
	check(t, err)
	defer conn.CloseNow() //nolint:errcheck // it may be closed
	check(t, wsjson.Write(t.Context(), conn, apiv1.Frame{Type: apiv1.FrameAttach, Token: session.Attach.Token}))
	_, event, err := conn.Read(t.Context())
	if check(t, err); !strings.Contains(string(event), "has no stream") {
		t.Errorf("a socket with its token in the first frame gets %s", event)
	}
}
