package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func mcpHost(t *testing.T) *host {
	return ownHost(t, testhost.Data(t), "--default-registry", "127.0.0.1:1")
}

func TestMCPWithTheTypeScriptClient(t *testing.T) {
	h := mcpHost(t)
	h.nodeTest(t, "mcp.test.mjs", "INTERPRETER_RUNTIME="+interpreterRuntime())
	h.expectEmpty(t)
}

// model is a session of the official Go client.
type model struct{ *sdk.ClientSession }

func connectModel(t *testing.T, transport sdk.Transport) model {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil).Connect(bounded(t), transport, nil)
	check(t, err)
	t.Cleanup(func() { _ = session.Close() }) // the test may have ended it
	return model{session}
}

func (h *host) modelOnStdio(t *testing.T, flags ...string) (model, *exec.Cmd) {
	t.Helper()
	command := prepare(t, h.data, append([]string{testhost.Program("hutch"), "mcp"}, flags...)...)
	return connectModel(t, &sdk.CommandTransport{Command: command}), command
}

// bearer is a transport whose token a test can change.
type bearer struct{ token atomic.Value }

func (b *bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", fmt.Sprint("Bearer ", b.token.Load()))
	return apiConnections.Transport.RoundTrip(r)
}

func (h *host) modelOnHTTP(t *testing.T, query string) (model, *bearer) {
	t.Helper()
	b := &bearer{}
	b.token.Store(h.token)
	return connectModel(t, &sdk.StreamableClientTransport{Endpoint: h.url + "/mcp?" + query, HTTPClient: &http.Client{Transport: b}}), b
}

// use takes names and values.
func (m model) use(t *testing.T, tool string, arguments ...any) (text string, result *sdk.CallToolResult) {
	t.Helper()
	named := map[string]any{}
	for i := 0; i < len(arguments); i += 2 {
		named[arguments[i].(string)] = arguments[i+1]
	}
	result, err := m.CallTool(bounded(t), &sdk.CallToolParams{Name: tool, Arguments: named})
	check(t, err)
	return result.Content[0].(*sdk.TextContent).Text, result
}

func (m model) succeeds(t *testing.T, tool string, arguments ...any) string {
	t.Helper()
	text, result := m.use(t, tool, arguments...)
	if result.IsError {
		t.Fatalf("%s failed: %s", tool, text)
	}
	return text
}

func (m model) fails(t *testing.T, want, tool string, arguments ...any) {
	t.Helper()
	text, result := m.use(t, tool, arguments...)
	equal(t, tool+" failed", result.IsError, true)
	contains(t, tool, text, want)
}

func (h *host) onlySandbox(t *testing.T) sandbox {
	t.Helper()
	return sandbox{h, h.call(t, http.MethodGet, "/v1/sandboxes", "").expect(t, http.StatusOK, "data.1", "<nil>").get("data.0.id")}
}

func TestMCPLeavesNothingWhenItIsKilled(t *testing.T) {
	const idleTimeout = 3 * time.Second
	h := mcpHost(t)
	m, process := h.modelOnStdio(t, "--template", "base", "--idle-timeout", idleTimeout.String())
	m.succeeds(t, "snapshot", "name", "the model's")
	s := h.onlySandbox(t)
	kept, since := s.snapshot(t, "the user's"), time.Now()
	eventually(t, "the idle timeout to be put off with no call", func() bool { return s.describe(t).ExpiresAt.After(since.Add(idleTimeout + time.Second)) })

	check(t, process.Process.Kill())
	s.awaitState(t, apiv1.StateDeleted)
	h.call(t, http.MethodGet, "/v1/snapshots", "").expect(t, http.StatusOK, "data.0.id", kept.ID, "data.1", "<nil>")
	h.expectEmpty(t)
}

func TestMCPFallsBackToBaseAndTidiesUpAtASignal(t *testing.T) {
	h := mcpHost(t)
	_, err := h.api.DeleteTemplate(bounded(t), apiv1.InterpreterTemplate)
	check(t, err)
	m, process := h.modelOnStdio(t)
	m.succeeds(t, "list_files")
	equal(t, "the template", h.onlySandbox(t).describe(t).Template, "base")
	check(t, process.Process.Signal(syscall.SIGTERM))
	contains(t, "how it ended", fmt.Sprint(m.Wait(), m.Close()), "exit status 143")
	h.expectEmpty(t)
}

func TestMCPOverHTTPKeepsToItsToken(t *testing.T) {
	h := mcpHost(t)
	project := h.project(t, "agents")
	agent := project.bound(t, apiv1.Bounds{Templates: []string{"base"}, Egress: &apiv1.EgressCeiling{}})
	agent.call(t, http.MethodPost, "/mcp?alow=a.test", "{}").expect(t, http.StatusBadRequest, "code", "invalid_request")
	wider, _ := agent.modelOnHTTP(t, "allow=a.test")
	wider.fails(t, "Only the user can change that", "run_command", "command", "true")
	h.expectEmpty(t)

	m, credential := agent.modelOnHTTP(t, "")
	m.succeeds(t, "write_file", "path", "note", "content", "kept")
	s, id := project.onlySandbox(t), agent.tokenID(t)
	equal(t, "the template that the token may use", s.describe(t).Template, "base")
	equal(t, "the backstop", *s.describe(t).IdleAction, apiv1.IdleDelete)
	project.call(t, http.MethodGet, "/v1/audit?action=sandbox.create&sandbox_id="+s.id, "").expect(t, http.StatusOK, "data.0.actor", id)
	for _, other := range []*host{h, project} {
		other.call(t, http.MethodDelete, "/mcp", "", "Mcp-Session-Id", m.ID()).expect(t, http.StatusNotFound)
	}

	rotated, err := project.api.RotateToken(bounded(t), id, apiv1.RotateTokenRequest{})
	check(t, err)
	credential.token.Store(rotated.Secret)
	equal(t, "the file after a rotation", m.succeeds(t, "read_file", "path", "note"), "kept")

	ended := make(chan string)
	go func() {
		result, err := m.CallTool(t.Context(), &sdk.CallToolParams{Name: "run_command", Arguments: map[string]any{"command": "touch begun; sleep 600"}})
		if err == nil {
			err = fmt.Errorf("%s", result.Content[0].(*sdk.TextContent).Text)
		}
		ended <- err.Error()
	}()
	s.sh(t, "until test -e begun; do sleep 0.05; done")
	check(t, project.api.RevokeToken(bounded(t), id))
	contains(t, "a call whose token is revoked", <-ended, "revoked")
	h.as(rotated.Secret).call(t, http.MethodPost, "/mcp", "{}", "Mcp-Session-Id", m.ID()).expect(t, http.StatusUnauthorized)
}

func TestMCPSessionsEndWithTheServer(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--default-registry", "127.0.0.1:1", "--data-listen", "127.0.0.1:0")
	m, _ := h.modelOnHTTP(t, "template=base")
	equal(t, "a command, where streams have their own origin", strings.Fields(m.succeeds(t, "run_command", "command", "echo hi"))[0], "hi")
	check(t, h.stop())
	equal(t, "the machines that are left", machines(string(h.data)), 0)
}
