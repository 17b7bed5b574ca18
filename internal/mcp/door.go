package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/front"
)

const (
	doorPath      = "/mcp"
	headerSession = "Mcp-Session-Id"
	// nativeOrigin is never looked up.
	nativeOrigin = "http://hutch.invalid"
	bodyTimeout  = 2 * time.Minute
)

// sessionLimits leave room for others at each level. docs/mcp.md lists them.
type sessionLimits struct {
	perToken, perProject, inAll int
	idle                        time.Duration
}

var defaultLimits = sessionLimits{perToken: 128, perProject: 512, inAll: 4096, idle: time.Hour}

// Door serves MCP's streamable HTTP. Each session has a sandbox of its own.
type Door struct {
	native http.Handler
	log    *slog.Logger
	limits sessionLimits

	life context.Context
	end  context.CancelFunc
	// work has the requests, the sessions, and their calls of the native handler.
	work sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*session
}

// owner has no token for the admin's. A token's ID outlasts a rotation.
type owner struct{ project, token string }

type session struct {
	id string
	owner
	workspace *workspace
	server    *sdk.Server
	handler   http.Handler
}

// NewDoor takes a handler of the native API that serves streams too.
func NewDoor(native http.Handler, log *slog.Logger) *Door {
	d := &Door{native: native, log: log, limits: defaultLimits, sessions: map[string]*session{}}
	d.life, d.end = context.WithCancel(context.Background())
	return d
}

// Close ends every session, since the next server will not know them, and deletes their sandboxes. The native handler must still work.
func (d *Door) Close() {
	d.mu.Lock()
	d.end()
	d.mu.Unlock()
	d.work.Wait()
}

// Before takes the door's requests, and leaves all others to next.
func (d *Door) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.TrimSuffix(r.URL.Path, "/") == doorPath {
			d.serve(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (d *Door) serve(w http.ResponseWriter, r *http.Request) {
	front.SetDoor(r, "mcp")
	front.SetOperation(r, "message")
	maps.Copy(r.Header, front.Lineage(r))
	// Only a browser sends one, and no page has any business here, under whatever name it has reached the server.
	if r.Header.Get("Origin") != "" {
		refuse(w, http.StatusForbidden, apiv1.CodeForbidden, "this is not for web pages: the request has an Origin header")
		return
	} else if !d.enter() {
		refuse(w, http.StatusServiceUnavailable, apiv1.CodeServiceUnavailable, "the server is stopping")
		return
	}
	defer d.work.Done()
	defer d.limitTime(w)()
	api, who, known := d.identify(w, r)
	switch id := r.Header.Get(headerSession); {
	case !known:
	case r.Method != http.MethodPost && r.Method != http.MethodDelete:
		w.Header().Set("Allow", "POST, DELETE")
		refuse(w, http.StatusMethodNotAllowed, apiv1.CodeInvalidRequest, "this is MCP's streamable HTTP, which here takes POST and DELETE")
	case id == "":
		d.begin(w, r, api, who)
	default:
		d.resume(w, r, api, who, id)
	}
}

func (d *Door) enter() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() == nil {
		d.work.Add(1)
	}
	return d.life.Err() == nil
}

// limitTime keeps a client that stands still from holding Close up.
func (d *Door) limitTime(w http.ResponseWriter) (release func()) {
	connection, done := http.NewResponseController(w), make(chan struct{})
	stop := context.AfterFunc(d.life, func() {
		defer close(done)
		// A test's writer has no deadlines.
		_ = connection.SetReadDeadline(time.Now().Add(time.Second))
		_ = connection.SetWriteDeadline(time.Now().Add(time.Second))
	})
	return func() {
		if !stop() {
			<-done
		}
	}
}

// identify asks the native API, and passes a refusal on as it is.
func (d *Door) identify(w http.ResponseWriter, r *http.Request) (api *client.Client, who owner, known bool) {
	through := &http.Client{Transport: inProcess{d.native, r.RemoteAddr, &d.work}}
	// Neither can fail with this origin, nor the transport at all.
	api, _ = client.New(nativeOrigin, "", client.WithHTTPClient(through))
	question, _ := http.NewRequestWithContext(withCause(r.Context(), r.Header), http.MethodGet, nativeOrigin+"/v1/identity", nil)
	for _, name := range []string{"Authorization", apiv1.HeaderProject} {
		question.Header[name] = r.Header[name]
	}
	answer, _ := through.Transport.RoundTrip(question)
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		maps.Copy(w.Header(), answer.Header)
		w.WriteHeader(answer.StatusCode)
		_, _ = io.Copy(w, answer.Body) // the client has left
		return nil, who, false
	}
	text, err := io.ReadAll(answer.Body)
	var identity apiv1.Identity
	if cmp.Or(err, json.Unmarshal(text, &identity)) != nil {
		refuse(w, http.StatusServiceUnavailable, apiv1.CodeServiceUnavailable, "the request was cut short")
		return nil, who, false
	}
	_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	who = owner{identity.Project.ID, cmp.Or(identity.Token, &apiv1.Token{}).ID}
	front.SetCaller(r, who.project, cmp.Or(who.token, audit.Admin))
	return api.As(strings.TrimSpace(token)).In(who.project), who, true
}

func (d *Door) begin(w http.ResponseWriter, r *http.Request, api *client.Client, who owner) {
	request, err := requestIn(r.URL.RawQuery)
	if err != nil {
		refuse(w, http.StatusBadRequest, apiv1.CodeInvalidRequest, err.Error())
		return
	}
	s := &session{id: rand.Text(), owner: who, workspace: newWorkspace(d.life, api, request, d.log)}
	s.server = newServer(s.workspace, func() string { return s.id })
	// The SDK's check of Host would refuse a reverse proxy on this machine. That of Origin stops the same attack.
	s.handler = sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return s.server },
		&sdk.StreamableHTTPOptions{SessionTimeout: d.limits.idle, DisableLocalhostProtection: true})
	if err := d.admit(s); err != nil {
		s.workspace.close()
		refuse(w, http.StatusTooManyRequests, apiv1.CodeQuotaExceeded, err.Error())
		return
	}
	defer d.work.Go(func() { d.awaitEnd(s) })
	s.serve(w, r)
}

func (d *Door) admit(s *session) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var ofToken, ofProject int
	for _, other := range d.sessions {
		if other.project == s.project {
			ofProject++
		}
		if other.owner == s.owner {
			ofToken++
		}
	}
	const full = "the %s has %d MCP sessions, which is the limit: end one with DELETE, or wait for one to be idle for %v"
	switch {
	case ofToken >= d.limits.perToken:
		return fmt.Errorf(full, "token", ofToken, d.limits.idle)
	case ofProject >= d.limits.perProject:
		return fmt.Errorf(full, "project", ofProject, d.limits.idle)
	case len(d.sessions) >= d.limits.inAll:
		return fmt.Errorf(full, "server", len(d.sessions), d.limits.idle)
	}
	d.sessions[s.id] = s
	return nil
}

// awaitEnd finds no connection if the first request was not a proper one.
func (d *Door) awaitEnd(s *session) {
	for connection := range s.server.Sessions() {
		stop := context.AfterFunc(s.workspace.life, func() { _ = connection.Close() })
		_ = connection.Wait() // however it ends, there is nobody to tell
		stop()
	}
	d.mu.Lock()
	delete(d.sessions, s.id)
	d.mu.Unlock()
	s.workspace.close()
}

func (d *Door) resume(w http.ResponseWriter, r *http.Request, api *client.Client, who owner, id string) {
	d.mu.Lock()
	s := d.sessions[id]
	d.mu.Unlock()
	if s == nil || s.owner != who || s.workspace.life.Err() != nil {
		refuse(w, http.StatusNotFound, apiv1.CodeNotFound, "this token has no such MCP session, or it has ended: begin a new one")
		return
	}
	s.workspace.api.Store(api)
	if r.Method == http.MethodDelete {
		s.workspace.close()
		w.WriteHeader(http.StatusNoContent)
		return
	}
	s.serve(w, r)
}

// serve bounds the time that a body may take. The SDK bounds its size.
func (s *session) serve(w http.ResponseWriter, r *http.Request) {
	connection := http.NewResponseController(w)
	late := time.AfterFunc(bodyTimeout, func() { _ = connection.SetReadDeadline(time.Now()) })
	defer late.Stop()
	r.Body = watchedBody{r.Body, late}
	s.handler.ServeHTTP(w, r)
}

type watchedBody struct {
	io.ReadCloser
	late *time.Timer
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.late.Stop()
	}
	return n, err
}

// refuse answers as the native API would.
func refuse(w http.ResponseWriter, status int, code apiv1.ErrorCode, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// It fails only if the client has left.
	_ = json.NewEncoder(w).Encode(apiv1.Error{Code: code, Message: message, Retryable: code == apiv1.CodeServiceUnavailable, Details: []apiv1.ErrorDetail{}})
}
