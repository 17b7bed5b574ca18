package mcp

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize",` +
		`"params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`
	ping = `{"jsonrpc":"2.0","id":2,"method":"ping"}`
)

// newTestDoor knows the tokens of the form PROJECT/ID.
func newTestDoor(t *testing.T, limits sessionLimits) *Door {
	d := NewDoor(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if project, id, known := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "/"); known {
			_ = json.NewEncoder(w).Encode(apiv1.Identity{Project: apiv1.Project{ID: project}, Token: &apiv1.Token{ID: id}})
		} else {
			refuse(w, http.StatusUnauthorized, apiv1.CodeUnauthorized, "no token from "+r.RemoteAddr)
		}
	}), slog.New(slog.DiscardHandler))
	d.limits = limits
	t.Cleanup(d.Close)
	return d
}

// ask returns the session that the reply names. headers are names and values.
func (d *Door) ask(t *testing.T, want int, method, token, body string, headers ...string) (session string) {
	t.Helper()
	r, w := httptest.NewRequestWithContext(t.Context(), method, doorPath, strings.NewReader(body)), httptest.NewRecorder()
	headers = append(headers, "Authorization", "Bearer "+token, "Content-Type", "application/json", "Accept", "*/*")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if d.serve(w, r); w.Code != want {
		t.Fatalf("%s with %s: got %d, want %d: %s", method, token, w.Code, want, w.Body)
	} else if want == http.StatusUnauthorized && !strings.Contains(w.Body.String(), r.RemoteAddr) {
		t.Errorf("the native API was not told the client's address: %s", w.Body)
	}
	synctest.Wait()
	return w.Header().Get(headerSession)
}

func TestASessionIsItsTokensAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newTestDoor(t, defaultLimits)
		d.ask(t, http.StatusUnauthorized, http.MethodPost, "", initialize)
		d.ask(t, http.StatusForbidden, http.MethodPost, "p/a", initialize, "Origin", "http://example.com")
		id := d.ask(t, http.StatusOK, http.MethodPost, "p/a", initialize)
		for _, method := range []string{http.MethodPost, http.MethodDelete} {
			d.ask(t, http.StatusUnauthorized, method, "", ping, headerSession, id)
			for _, other := range []string{"p/b", "p/", "q/a"} {
				d.ask(t, http.StatusNotFound, method, other, ping, headerSession, id)
			}
		}
		d.ask(t, http.StatusMethodNotAllowed, http.MethodGet, "p/a", "", headerSession, id)
		d.ask(t, http.StatusRequestEntityTooLarge, http.MethodPost, "p/a", strings.Repeat(" ", 5<<20), headerSession, id)
		d.ask(t, http.StatusOK, http.MethodPost, "p/a", ping, headerSession, id)
		d.ask(t, http.StatusNoContent, http.MethodDelete, "p/a", "", headerSession, id)
		d.ask(t, http.StatusNotFound, http.MethodPost, "p/a", ping, headerSession, id)
		d.Close()
		d.ask(t, http.StatusServiceUnavailable, http.MethodPost, "p/a", initialize)
	})
}

func TestSessionsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newTestDoor(t, sessionLimits{perToken: 1, perProject: 2, inAll: 3, idle: time.Hour})
		d.ask(t, http.StatusBadRequest, http.MethodPost, "p/a", "not JSON")
		d.ask(t, http.StatusOK, http.MethodPost, "p/a", ping)
		used := d.ask(t, http.StatusOK, http.MethodPost, "p/a", initialize)
		d.ask(t, http.StatusTooManyRequests, http.MethodPost, "p/a", initialize)
		idle := d.ask(t, http.StatusOK, http.MethodPost, "p/b", initialize)
		d.ask(t, http.StatusTooManyRequests, http.MethodPost, "p/c", initialize)
		d.ask(t, http.StatusOK, http.MethodPost, "q/a", initialize)
		d.ask(t, http.StatusTooManyRequests, http.MethodPost, "r/a", initialize)
		for range 2 {
			time.Sleep(40 * time.Minute)
			d.ask(t, http.StatusOK, http.MethodPost, "p/a", ping, headerSession, used)
		}
		d.ask(t, http.StatusNotFound, http.MethodPost, "p/b", ping, headerSession, idle)
		d.ask(t, http.StatusOK, http.MethodPost, "p/c", initialize)
	})
}

func TestAResponseThatIsBrokenOffIsAnError(t *testing.T) {
	var handling sync.WaitGroup
	defer handling.Wait()
	through := &http.Client{Transport: inProcess{handling: &handling, handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		panic(http.ErrAbortHandler)
	})}}
	response, err := through.Get(nativeOrigin)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if text, err := io.ReadAll(response.Body); string(text) != "half" || err == nil {
		t.Errorf("got %q and %v", text, err)
	}
}

var queries = map[string]string{
	"template=a%3Ab&memory=512&lifetime=2h": `{"template":"a:b","resources":{"vcpu":null,"memory_mib":512,"disk_mib":null},"lifetime":"7200s"}`,
	"allow=a.test:443&allow=*.b.test":       `"allow":[{"domain":"a.test","ports":[443]},{"wildcard_domain":"*.b.test"}]`,
	"network=all&deny=a.test&profile=a,b":   `{"default_action":"allow","allow":null,"deny":[{"domain":"a.test"}],"profiles":["a","b"]}`,
	"secret=KEY@a.test":                     `"placeholder_bindings":[{"secret":"KEY","env":"KEY"}]`,
	"no-new-privileges=true":                `"no_new_privileges":true`,

	"no-new-privileges":        "no-new-privileges: is empty",
	"no-new-privileges=yes":    "must be true or false",
	"alow=a.test":              `"alow" is not a setting: the URL's query takes allow, deny,`,
	"network=none&network=all": "network: is given more than once",
	"network=a.test":           "is not none, all or learn",
	"memory=1g":                `memory: "1g" is not a whole number`,
	"allow=a.test;deny=b.test": "cannot be read",
}

func TestQueries(t *testing.T) {
	for query, want := range queries {
		request, err := requestIn(query)
		got, _ := json.Marshal(request)
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), want) {
			t.Errorf("%s\ngave %s\nwant %s", query, got, want)
		}
	}
}

func FuzzQuery(f *testing.F) {
	for query := range queries {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		request, err := requestIn(query)
		if err != nil {
			return
		} else if _, err := json.Marshal(request); err != nil || request.AutoLifecycle != nil || request.IdleAction != "" {
			t.Errorf("the request cannot be sent, or its sandbox could outlast the session: %+v, %v", request, err)
		}
	})
}
