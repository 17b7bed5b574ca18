package e2e

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	otlp "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// logLines are those of a log in JSON.
type logLines []map[string]any

// find takes keys and values, and returns the first line that has them all.
func (lines logLines) find(t *testing.T, pairs ...string) map[string]any {
	t.Helper()
	at := slices.IndexFunc(lines, func(line map[string]any) bool {
		for pair := range slices.Chunk(pairs, 2) {
			if fmt.Sprint(line[pair[0]]) != pair[1] {
				return false
			}
		}
		return true
	})
	if at < 0 {
		t.Fatalf("no line has %q", pairs)
	}
	return lines[at]
}

func TestLogsFollowARequestAndGiveNothingAway(t *testing.T) {
	const private, forged = "private-words", "\n" + `{"level":"ERROR","msg":"forged"}` + "\n"
	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor", "--log-format", "json", "--log-level", "debug", "--default-registry", "127.0.0.1:1")
	owner := h.project(t, "owner")
	project := owner.call(t, http.MethodGet, "/v1/identity", "").get("project.id")
	created := owner.call(t, http.MethodPost, "/v1/sandboxes", fmt.Sprintf(`{"template":"base","env":{"A":%q,"B":%q}}`, private, forged),
		"X-Request-Id", "mine", "Prefer", "wait=300").expect(t, http.StatusAccepted, "operation.state", "succeeded")
	s := sandbox{owner, created.get("sandbox_id")}
	s.call(t, http.MethodPut, "/v1/secrets/key", `{"value":"`+private+`"}`).expect(t, http.StatusOK)
	s.sh(t, `echo `+private+` "$B"`)
	refused := s.call(t, http.MethodGet, "/v1/tokens/"+s.token+"?"+private, "", "X-Request-Id", `a" level=ERROR`).expect(t, http.StatusBadRequest)
	session := s.session(t, "port", `{"port":1}`)
	preview := visit(t, http.MethodGet, session.get("attach.preview_url"), "")
	h.atDoor(t, http.MethodGet, "/files?signature="+private, "", "X-Request-Id", "at-e2b")
	model, _ := owner.modelOnHTTP(t, "template=base")
	model.succeeds(t, "run_command", "command", "echo "+private)
	check(t, model.Close())
	check(t, h.stop())

	var lines logLines
	for text := range strings.Lines(h.log.String()) {
		var line map[string]any
		if err := json.Unmarshal([]byte(text), &line); err != nil || line["level"] == "ERROR" {
			t.Errorf("the log has %s", text)
		}
		lines = append(lines, line)
	}
	for _, hidden := range []string{private, h.token[len("hutch_"):], s.token[len("hutch_"):], session.get("attach.token")} {
		equal(t, "whether the log has "+hidden, strings.Contains(h.log.String(), hidden), false)
	}
	request := lines.find(t, "request", "mine", "level", "INFO", "door", "api", "operation", "createSandbox", "status", "202", "project", project)
	if seconds, _ := request["took"].(float64); seconds <= 0 || seconds > 300 || !strings.HasPrefix(fmt.Sprint(request["actor"]), "tok_") {
		t.Errorf("the request's line is %v", request)
	}
	lines.find(t, "request", "mine", "action", "create", "sandbox", s.id, "operation_id", created.get("operation_id"))
	lines.find(t, "request", refused.get("request_id"), "level", "INFO", "operation", "getToken", "class", "invalid")
	lines.find(t, "level", "DEBUG", "operation", "getIdentity")
	lines.find(t, "operation", "createCommand", "sandbox", s.id)
	lines.find(t, "request", preview.header.Get("X-Request-Id"), "door", "preview", "project", project)
	lines.find(t, "request", "at-e2b", "door", "e2b", "operation", "GET /files", "status", "401")
	byModel := fmt.Sprint(lines.find(t, "door", "mcp", "operation", "createSandbox")["request"])
	lines.find(t, "request", byModel, "operation", "message", "project", project)
	lines.find(t, "request", byModel, "action", "create")
}

// collector takes traces, and reads them by OTLP's own definitions.
type collector struct {
	mu    sync.Mutex
	spans []*otlp.Span
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var data otlp.TracesData
	body, err := io.ReadAll(r.Body)
	if cmp.Or(err, proto.Unmarshal(body, &data)) != nil || r.URL.Path != "/v1/traces" || r.Header.Get("Key") != "a=b" ||
		r.Header.Get("Content-Type") != "application/x-protobuf" || data.ResourceSpans[0].Resource.Attributes[0].Value.GetStringValue() != "hutch" {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spans = append(c.spans, data.ResourceSpans[0].ScopeSpans[0].Spans...)
}

// below writes out the tree of spans under one, each of which must lie within its parent's time.
func (c *collector) below(t *testing.T, parent *otlp.Span) string {
	var children []string
	for _, span := range c.spans {
		if slices.Equal(span.TraceId, parent.TraceId) && slices.Equal(span.ParentSpanId, parent.SpanId) {
			children = append(children, span.Name+c.below(t, span))
			if span.StartTimeUnixNano < parent.StartTimeUnixNano || span.EndTimeUnixNano > cmp.Or(parent.EndTimeUnixNano, span.EndTimeUnixNano) {
				t.Errorf("%v is not within %v", span, parent)
			}
		}
	}
	if children == nil {
		return ""
	}
	return "(" + strings.Join(children, ", ") + ")"
}

func TestATraceReachesFromTheClientToTheStagesOfACreate(t *testing.T) {
	testhost.Require(t)
	const trace, span = "0123456789abcdef0123456789abcdef", "1122334455667788"
	var c collector
	far := httptest.NewServer(&c)
	defer far.Close()
	h := ownHost(t, testhost.Data(t), "--runtime", "gvisor", "--trace-endpoint", far.URL, "--trace-header", "Key=a=b", "--trace-sample", "0")
	created := h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`, "Prefer", "wait=300", "Traceparent", "00-"+trace+"-"+span+"-01")
	s := sandbox{h, created.expect(t, http.StatusAccepted).get("sandbox_id")}
	h.call(t, http.MethodPost, s.path()+":pause", "", "Prefer", "wait=300", "Traceparent", "00-"+trace+"-"+span+"-00").expect(t, http.StatusAccepted)
	h.call(t, http.MethodDelete, s.path(), "", "Prefer", "wait=300", "Traceparent", "nonsense").expect(t, http.StatusAccepted)
	// A server that stops gives the collector only a moment.
	eventually(t, "the request's span and the last stage's", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		has := func(name string) bool {
			return slices.ContainsFunc(c.spans, func(s *otlp.Span) bool { return s.Name == name })
		}
		return has("api createSandbox") && has("agent")
	})
	check(t, h.stop())

	c.mu.Lock()
	defer c.mu.Unlock()
	var client otlp.Span
	client.TraceId, _ = hex.DecodeString(trace)
	client.SpanId, _ = hex.DecodeString(span)
	tree := c.below(t, &client)
	equal(t, "the trace", strings.Replace(tree, "boot, ", "", 1), "(api createSandbox(sandbox create(check, queue, record, queue, restore, network, agent)))")
	equal(t, "the spans in all", len(c.spans), strings.Count(tree, "(")+strings.Count(tree, ","))
	contains(t, "the spans", fmt.Sprint(c.spans), s.id)
	equal(t, "the lines with the trace's ID", strings.Count(h.log.String(), "trace="+trace), 2)
}
