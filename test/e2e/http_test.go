package e2e

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
)

// This file speaks plain HTTP, so that the wire is tested without the types that the server and the client share.

type reply struct {
	status int
	header http.Header
	text   string
	body   any
}

// at follows a path such as "data.0.id".
func at(value any, path string) any {
	for step := range strings.SplitSeq(path, ".") {
		if list, isList := value.([]any); isList {
			i, _ := strconv.Atoi(step)
			if value = nil; i < len(list) {
				value = list[i]
			}
		} else {
			object, _ := value.(map[string]any)
			value = object[step]
		}
	}
	return value
}

func (r reply) get(path string) string { return fmt.Sprint(at(r.body, path)) }

func (r reply) expect(t testing.TB, status int, pathsAndValues ...string) reply {
	t.Helper()
	if r.status != status {
		t.Fatalf("status %d, want %d: %s", r.status, status, r.text)
	}
	for i := 0; i < len(pathsAndValues); i += 2 {
		equal(t, pathsAndValues[i], r.get(pathsAndValues[i]), pathsAndValues[i+1])
	}
	return r
}

// send uses the management token unless headers, which are names and values, say otherwise.
func (h *host) send(t testing.TB, method, path, body string, headers ...string) *http.Response {
	t.Helper()
	if strings.HasPrefix(path, "/") {
		path = h.url + path
	}
	request, err := http.NewRequestWithContext(bounded(t), method, path, strings.NewReader(body))
	check(t, err)
	request.Header.Set("Authorization", "Bearer "+h.token)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	return response
}

// call also holds the reply to the OpenAPI document.
func (h *host) call(t testing.TB, method, path, body string, headers ...string) reply {
	t.Helper()
	response := h.send(t, method, path, body, headers...)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(t, err)
	r := reply{status: response.StatusCode, header: response.Header, text: string(text)}
	if err := json.Unmarshal(text, &r.body); err != nil {
		t.Fatalf("%s %s: %v: %s", method, path, err, text)
	}
	if schema := h.schemaOf(t, method, response.Request.URL.Path, r.status); schema != nil {
		if err := schema.VisitJSON(r.body); err != nil {
			t.Errorf("%s %s does not answer as documented: %v", method, path, err)
		}
	}
	return r
}

var documents sync.Map

func (h *host) document(t testing.TB) *openapi3.T {
	if loaded, found := documents.Load(h); found {
		return loaded.(*openapi3.T)
	}
	response := h.send(t, http.MethodGet, "/openapi.json", "")
	defer response.Body.Close()
	document, err := openapi3.NewLoader().LoadFromIoReader(response.Body)
	check(t, err)
	documents.Store(h, document)
	return document
}

var parameter = regexp.MustCompile(`\{\w+\}`)

func (h *host) schemaOf(t testing.TB, method, path string, status int) *openapi3.Schema {
	t.Helper()
	for pattern, item := range h.document(t).Paths.Map() {
		operation := item.GetOperation(method)
		if operation == nil || !regexp.MustCompile("^/v1"+parameter.ReplaceAllString(pattern, "[^/:]+")+"$").MatchString(path) {
			continue
		}
		if documented := operation.Responses.Status(status); documented != nil {
			return documented.Value.Content.Get("application/json").Schema.Value
		}
		t.Errorf("%s %s is not documented to answer %d", method, path, status)
	}
	return nil
}

// wait is a call that changes a sandbox, and must succeed.
func (h *host) wait(t testing.TB, method, path, body string) reply {
	t.Helper()
	return h.call(t, method, path, body, "Prefer", "wait=300").expect(t, http.StatusAccepted, "operation.state", "succeeded")
}

func (s sandbox) path() string { return "/v1/sandboxes/" + s.id }

func (s sandbox) command(t testing.TB, text string) reply {
	t.Helper()
	body, _ := json.Marshal(script(text))
	return s.call(t, http.MethodPost, s.path()+"/commands", string(body)).expect(t, http.StatusCreated)
}

type event struct {
	id, name string
	data     map[string]any
}

func (e event) bytes() string {
	encoded, _ := e.data["data_base64"].(string)
	decoded, _ := base64.StdEncoding.DecodeString(encoded)
	return string(decoded)
}

type eventStream struct {
	io.Closer
	lines  *bufio.Reader
	schema *openapi3.Schema
}

func (h *host) attach(t testing.TB, command reply, lastEventID string) eventStream {
	t.Helper()
	return h.events(t, http.StatusOK, http.MethodGet, command.get("attach.events_url"), "",
		"Authorization", "Bearer "+command.get("attach.token"), "Last-Event-ID", lastEventID)
}

func (h *host) events(t testing.TB, status int, method, path, body string, headers ...string) eventStream {
	t.Helper()
	response := h.send(t, method, path, body, headers...)
	t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != status || response.Header.Get("Content-Type") != "text/event-stream" {
		text, _ := io.ReadAll(response.Body)
		t.Fatalf("no stream: %s: %s", response.Status, text)
	}
	return eventStream{response.Body, bufio.NewReader(response.Body), h.document(t).Components.Schemas["Event"].Value}
}

// until reads up to and including an event of that name, or with "" to the end of the body.
func (s eventStream) until(t testing.TB, name string) (events []event) {
	t.Helper()
	for e := (event{}); ; {
		line, err := s.lines.ReadString('\n')
		if err == io.EOF && line == "" && e.name == "" && name == "" {
			return events
		} else if err != nil {
			t.Fatalf("%v after %s", err, names(events))
		}
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case field == "id":
			e.id = value
		case field == "event":
			e.name = value
		case field == "data":
			check(t, json.Unmarshal([]byte(value), &e.data))
			// The schema is slow to check megabytes of base64.
			if len(value) < 4096 {
				check(t, s.schema.VisitJSON(e.data))
			}
		case e.name != "":
			equal(t, "an event's type", e.data["type"], any(e.name))
			equal(t, "whether "+e.name+" has an id", e.id != "", e.name == "stdout" || e.name == "stderr" || e.name == "resync_required")
			if events = append(events, e); e.name == name {
				return events
			}
			e = event{}
		}
	}
}

// names lists the events' names, with repeats as one.
func names(events []event) string {
	var list []string
	for i, e := range events {
		if i == 0 || e.name != events[i-1].name {
			list = append(list, e.name)
		}
	}
	return strings.Join(list, " ")
}

func output(events []event) (text, lastID string) {
	var all strings.Builder
	for _, e := range events {
		all.WriteString(e.bytes())
		lastID = cmp.Or(e.id, lastID)
	}
	return all.String(), lastID
}

// last returns a field of the last event of that name.
func last(events []event, name, path string) (value string) {
	for _, e := range events {
		if e.name == name {
			value = fmt.Sprint(at(e.data, path))
		}
	}
	return value
}
