package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// against runs the program with a server of the test's, and returns its exit code and all that it printed.
func against(t *testing.T, server http.Handler, args ...string) (code int, output string) {
	t.Helper()
	listening := httptest.NewServer(server)
	defer listening.Close()
	t.Setenv("HUTCH_TOKEN", "token")
	t.Setenv("HUTCH_CONFIG", "/dev/null")
	output = printed(t, func() error {
		code = Main(append(args, "--url", listening.URL))
		return nil
	})
	return code, output
}

// drainingNode answers a drain with the first of its reports, and each look with the next, or the last.
func drainingNode(state apiv1.NodeState, sandboxes ...int) http.Handler {
	var calls atomic.Int64
	answer := func(w http.ResponseWriter, _ *http.Request) {
		left := sandboxes[min(int(calls.Add(1)), len(sandboxes))-1]
		_ = json.NewEncoder(w).Encode(apiv1.Node{ID: "node_1", Name: "n", State: state, Sandboxes: left})
	}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/nodes/n:drain", answer)
	routes.HandleFunc("GET /v1/nodes/node_1", answer)
	return routes
}

func TestADrainWaitsUntilNoSandboxIsLeft(t *testing.T) {
	for name, c := range map[string]struct {
		server http.Handler
		flags  string
		code   int
		want   string
	}{
		"complete": {
			drainingNode(apiv1.NodeDraining, 2, 2, 1, 0), "--timeout 0", 0,
			"hutch: n is draining, with 2 sandboxes left\nhutch: n is draining, with 1 sandbox left\nNAME",
		},
		"empty already":  {drainingNode(apiv1.NodeLost, 0), "", 0, "NAME"},
		"not waited for": {drainingNode(apiv1.NodeDraining, 2), "--no-wait --json", 0, "{\n  \"id\": \"node_1\""},
		"too slow": {
			drainingNode(apiv1.NodeUnreachable, 2), "--timeout 1ms", 1,
			"hutch: n is unreachable, with 2 sandboxes left\nhutch: n still has 2 sandboxes after 1ms: the drain goes on\n",
		},
		"lost": {drainingNode(apiv1.NodeLost, 1), "", 1, "hutch: n is lost, with 1 sandbox left: nothing can be moved"},
	} {
		if code, output := against(t, c.server, strings.Fields("node drain n "+c.flags)...); code != c.code || !strings.HasPrefix(output, c.want) {
			t.Errorf("%s: it ended with %d, and printed:\n%s", name, code, output)
		}
	}
}

func TestADrainIsAskedForAgainIfAReplicaHangsUp(t *testing.T) {
	var hungUp atomic.Bool
	code, output := against(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !hungUp.Swap(true) {
			panic(http.ErrAbortHandler)
		}
		drainingNode(apiv1.NodeDraining, 0).ServeHTTP(w, r)
	}), "node", "drain", "n")
	if code != 0 {
		t.Error(output)
	}
}

func TestANodeTokenIsPrintedAlone(t *testing.T) {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/node-tokens", func(w http.ResponseWriter, r *http.Request) {
		asked, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"token":%q}`, strings.TrimSpace(string(asked)))
	})
	for flags, want := range map[string]string{
		"": "{}\n", "--expires-in 90s": `{"expires_in":"90s"}` + "\n", "--expires-in 0": "hutch: --expires-in: must not be 0\n",
	} {
		if _, got := against(t, routes, strings.Fields("node token "+flags)...); got != want {
			t.Errorf("with %q it printed %q", flags, got)
		}
	}
}

func TestInspectShowsASandboxsNode(t *testing.T) {
	rows := fmt.Sprint(inspectRows(apiv1.Sandbox{Node: "n", NodeSelector: map[string]string{"zone": "a", "disk": "ssd"}}))
	if !strings.Contains(rows, "[node n] [node selector disk=ssd] [node selector zone=a]") {
		t.Error(rows)
	}
	if rows = fmt.Sprint(inspectRows(apiv1.Sandbox{})); strings.Contains(rows, "node") {
		t.Error(rows)
	}
}
