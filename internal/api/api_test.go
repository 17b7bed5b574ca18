package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

func loadDocument(t *testing.T, path string) *openapi3.T {
	t.Helper()
	reply := httptest.NewRecorder()
	(&Handler{Planes: Management}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	loaded, err := openapi3.NewLoader().LoadFromData(reply.Body.Bytes())
	if err == nil {
		err = loaded.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func operations(document *openapi3.T) (list []string) {
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			list = append(list, method+" "+path+" "+operation.OperationID)
		}
	}
	slices.Sort(list)
	return list
}

func TestTheCoreDocumentIsSPACEs(t *testing.T) {
	want := []string{
		"DELETE /sandboxes/{sandbox_id} deleteSandbox",
		"GET /operations/{operation_id} getOperation",
		"GET /sandboxes listSandboxes",
		"GET /sandboxes/{sandbox_id} getSandbox",
		"GET /sandboxes/{sandbox_id}/processes listProcesses",
		"GET /sandboxes/{sandbox_id}/processes/{process_id} getProcess",
		"GET /sessions/{session_id}/events streamSessionEvents",
		"POST /sandboxes createSandbox",
		"POST /sandboxes/{sandbox_id}/commands createCommand",
		"POST /sandboxes/{sandbox_id}/processes/{process_id}:kill killProcess",
		"POST /sandboxes/{sandbox_id}/processes/{process_id}:signal signalProcess",
		"POST /sandboxes/{sandbox_id}:pause pauseSandbox",
		"POST /sandboxes/{sandbox_id}:suspend suspendSandbox",
		"POST /sandboxes/{sandbox_id}:wake wakeSandbox",
	}
	document := loadDocument(t, "/openapi-m1.json")
	if got := operations(document); !slices.Equal(got, want) {
		t.Errorf("the operations are\n%s", strings.Join(got, "\n"))
	}
	for _, name := range []string{"CreateSandboxRequest", "CreateCommandRequest", "ProcessSignalRequest"} {
		if document.Components.Schemas[name] == nil {
			t.Errorf("there is no model %s", name)
		}
	}
	if first := document.Paths.Find(sandboxPath).Delete.Parameters[0].Value; first.Name != "Idempotency-Key" || !first.Required {
		t.Errorf("the first parameter is %+v", first)
	}
	if got := operations(loadDocument(t, "/openapi.json")); len(got) != len(routes) {
		t.Errorf("the whole document has %d operations of %d", len(got), len(routes))
	}
}

func TestTheDocumentSaysWhatARequestMayLeaveOut(t *testing.T) {
	paths := loadDocument(t, "/openapi.json").Paths
	fork, read := paths.Value(sandboxPath+":fork").Post.RequestBody.Value, paths.Value(filesPath+":read").Post.RequestBody.Value
	if fork.Required || !read.Required {
		t.Errorf("the body of a fork is required: %v; that of a read: %v", fork.Required, read.Required)
	}
	schema := read.Content.Get("application/json").Schema.Value
	if err := schema.VisitJSON(map[string]any{"path": "a", "length": 1, "user": nil}); err != nil {
		t.Error(err)
	} else if schema.VisitJSON(map[string]any{"path": nil, "length": 1}) == nil {
		t.Error("a required member may be null")
	}
}

func TestEveryClassOfErrorHasAWording(t *testing.T) {
	for _, class := range []errs.Class{
		errs.Invalid, errs.TooLarge, errs.Unauthorized, errs.Forbidden, errs.NotFound, errs.Conflict, errs.KeyReused,
		errs.Precondition, errs.OverQuota, errs.RateLimited, errs.Exhausted, errs.Unavailable, errs.Guest, errs.Internal,
	} {
		shown, w := present(errs.New(class, "/a/path/of/the/host"))
		if w.status < 400 || w.streamCode == "" || w.eventCode == "" ||
			!slices.Contains(shown.Code.Values(), shown.Code) || strings.Contains(shown.Message, "/path") == (class == errs.Internal) {
			t.Errorf("%s is shown as %d %+v", class, w.status, shown)
		}
	}
}

func FuzzMatch(f *testing.F) {
	for _, path := range []string{"/sandboxes/a:pause", "/sandboxes/a/processes/b:kill", "/sandboxes/:pause", "/sandboxes/a/"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		patterns := map[string]bool{}
		for _, r := range routes {
			if parameters, matches := match(r.path, path); matches {
				patterns[r.path] = true
				filled := pathParameter.ReplaceAllStringFunc(r.path, func(name string) string { return parameters[strings.Trim(name, "{}")] })
				if filled != path || strings.ContainsAny(strings.Join(slices.Collect(maps.Values(parameters)), ""), "/:") {
					t.Errorf("%s reads %q as %v", r.path, path, parameters)
				}
			}
		}
		if len(patterns) > 1 {
			t.Errorf("%q matches %v", path, patterns)
		}
	})
}

func FuzzDecodeJSON(f *testing.F) {
	f.Add([]byte(`{"command":["a"],"timeout":"1s","files":[{"path":"a","data_base64":"AA=="}],"resources":{"vcpu":1}}`))
	f.Add([]byte(`{"timeout":{},"stdin_base64":5} x`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var request apiv1.RunRequest
		if err := decodeJSON(body, &request); err == nil && !json.Valid(body) || err != nil && (!errors.Is(err, errs.Invalid) || len(err.Error()) > 400) {
			t.Errorf("%q gave %v", body, err)
		}
	})
}

func TestHalfOfACharacterIsRefused(t *testing.T) {
	for body, whole := range map[string]bool{
		`"\ud83d\udc07"`: true, `"\\ud83d"`: true, `"\uFFFD"`: true, `"\ud83d"`: false, `"\udc07\ud83d"`: false, `"\\\uD83Dx"`: false,
	} {
		if err := decodeJSON([]byte(body), new(string)); (err == nil) != whole {
			t.Errorf("%s gave %v", body, err)
		}
	}
}

func FuzzCursor(f *testing.F) {
	f.Add("/a", "sbx_1", "pc1_YQ.YQ")
	f.Fuzz(func(t *testing.T, collection, id, other string) {
		cursor := encodeCursor(collection, id)
		if back, err := decodeCursor(collection, cursor); back != id && len(cursor) <= maxCursorBytes {
			t.Errorf("%q came back as %q, %v", id, back, err)
		}
		if _, err := decodeCursor(collection+"x", cursor); err == nil {
			t.Errorf("another collection took %q", cursor)
		}
		if back, err := decodeCursor(collection, other); err == nil && other != "" && encodeCursor(collection, back) != other {
			t.Errorf("%q was taken for %q", other, back)
		}
	})
}

func TestPagesHoldEachItemOnceAndAreBounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count, limit := rapid.IntRange(0, 12).Draw(t, "count"), rapid.IntRange(0, 13).Draw(t, "limit")
		padding := strings.Repeat("x", rapid.SampledFrom([]int{0, 0, 0, 0, 0, 0, 0, 0, 0, 1 << 20}).Draw(t, "padding"))
		var all, seen []string
		for i := range count {
			all = append(all, fmt.Sprintf("%03d", i))
		}
		for cursor := new(""); cursor != nil; {
			c := &call{r: httptest.NewRequest(http.MethodGet, fmt.Sprintf("/things?limit=%d&cursor=%s", limit, *cursor), nil)}
			page, err := list(c, func(after string, limit int) ([]string, bool, error) {
				rest := all[slices.Index(all, after)+1:]
				return rest[:min(limit, len(rest))], len(rest) > limit, nil
			}, func(id string) (string, string) { return id, id + padding })
			if err != nil || len(page.Data)*len(padding) >= maxPageBytes || limit > 0 && len(page.Data) > limit {
				t.Fatalf("a page of %d items, %v", len(page.Data), err)
			}
			for _, item := range page.Data {
				seen = append(seen, item[:3])
			}
			cursor = page.NextCursor
		}
		if !slices.Equal(seen, all) {
			t.Fatalf("saw %v", seen)
		}
	})
}

func TestPreferredWait(t *testing.T) {
	const usual, refused = 7 * time.Second, -1
	for header, want := range map[string]time.Duration{
		"": usual, "return=minimal": usual, "wait": plainWait, "Wait = 5": 5 * time.Second, "wait=0": 0, "wait=99999": maxWait,
		"respond-async": 0, `respond-async, wait="3"; x=y`: 3 * time.Second, "wait=soon": refused, "wait=-1": refused,
	} {
		c := &call{w: httptest.NewRecorder(), r: httptest.NewRequest(http.MethodGet, "/", nil)}
		c.r.Header.Set("Prefer", header)
		if got, err := c.preferredWait(usual); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("%q gave %s, %v", header, got, err)
		}
	}
}
