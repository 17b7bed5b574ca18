package api

import (
	"cmp"
	"net/http"
	"reflect"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const sessionPath = sandboxPath + "/sessions/{session_id}"

var sessionRoutes = []route{
	manage(http.MethodPost, sandboxPath+"/process-sessions", "createProcessSession", "Create a command, as a session.",
		apiv1.ScopeExec, keyed, http.StatusCreated, createProcessSession),
	manage(http.MethodPost, sandboxPath+"/terminal-sessions", "createTerminalSession", "Create a command with a terminal.",
		apiv1.ScopeExec, keyed, http.StatusCreated, createTerminalSession),
	manage(http.MethodPost, sandboxPath+"/port-sessions", "createPortSession", "Get access to one of a sandbox's ports.",
		apiv1.ScopeExec, keyed, http.StatusCreated, createPortSession),
	manage(http.MethodGet, sandboxPath+"/sessions", "listSessions", "List a sandbox's sessions, by ID.",
		apiv1.ScopeExec, paged, http.StatusOK, listSessions).withQuery(queryParameter{name: "kind", kind: "string", description: "process, terminal or port."}),
	manage(http.MethodGet, sessionPath, "getSession", "Describe a session.", apiv1.ScopeExec, 0, http.StatusOK, getSession),
	manage(http.MethodPost, sessionPath+":attach", "renewSession", "Get a new token in place of a session's old one.",
		apiv1.ScopeExec, 0, http.StatusOK, renewSession),
	manage(http.MethodDelete, sessionPath, "revokeSession", "End a session's token and connections. Its command runs on.",
		apiv1.ScopeExec, 0, http.StatusOK, revokeSession),
	{
		method: http.MethodGet, path: "/sessions/{session_id}/attach", operationID: "attachSession",
		summary: "Follow a command and give it input, over a WebSocket.",
		plane:   Streams, status: http.StatusSwitchingProtocols, rawResponse: "*/*",
		request: reflect.TypeFor[none](), response: reflect.TypeFor[apiv1.Frame](), serve: attachSocket,
	},
	{
		method: http.MethodGet, path: "/sessions/{session_id}/proxy", operationID: "proxySession",
		summary: "Reach a port: for http, with any method and any path below this one; for tcp, over a WebSocket.",
		plane:   Streams, traits: subtree, status: http.StatusOK, rawResponse: "*/*",
		request: reflect.TypeFor[none](), response: reflect.TypeFor[apiv1.OK](), serve: proxySession,
	},
}

func createProcessSession(c *call, r apiv1.CreateCommandRequest) (apiv1.Session, error) {
	if err := c.checkLimitNames(); err != nil {
		return apiv1.Session{}, err
	}
	return c.withToken(c.Control.CreateCommand(c.ctx, c.key(), c.parameters["sandbox_id"], commandRequest(r)))
}

func createTerminalSession(c *call, r apiv1.CreateTerminalRequest) (apiv1.Session, error) {
	if len(r.Command) == 0 {
		r.Command = []string{"/bin/sh"}
	}
	return createProcessSession(c, apiv1.CreateCommandRequest{
		Command: r.Command, Cwd: r.Cwd, Env: r.Env, User: r.User, PTY: cmp.Or(r.Size, &apiv1.TerminalSize{Cols: 80, Rows: 24}),
		Redact: r.Redact, Timeout: r.Timeout, Limits: r.Limits,
	})
}

func createPortSession(c *call, r apiv1.CreatePortSessionRequest) (apiv1.Session, error) {
	request := control.PortRequest{Port: r.Port, Protocol: r.Protocol, ExpiresIn: time.Duration(r.ExpiresIn)}
	return c.withToken(c.Control.CreatePortSession(c.ctx, c.key(), c.parameters["sandbox_id"], request))
}

func listSessions(c *call, _ none) (apiv1.Page[apiv1.Session], error) {
	return list(c,
		func(after string, limit int) ([]store.Command, bool, error) {
			return c.Control.Sessions(c.ctx, c.parameters["sandbox_id"], c.r.URL.Query().Get("kind"), after, limit)
		},
		func(s store.Command) (string, apiv1.Session) { return s.ID, presentSession(s) })
}

func getSession(c *call, _ none) (apiv1.Session, error) {
	session, err := c.Control.Session(c.ctx, c.parameters["sandbox_id"], c.parameters["session_id"])
	return presentSession(session), err
}

func renewSession(c *call, _ none) (apiv1.Session, error) {
	return c.withToken(c.Control.RenewSession(c.ctx, c.parameters["sandbox_id"], c.parameters["session_id"]))
}

func revokeSession(c *call, _ none) (apiv1.Session, error) {
	session, err := c.Control.RevokeSession(c.ctx, c.parameters["sandbox_id"], c.parameters["session_id"])
	return presentSession(session), err
}

func (c *call) withToken(session store.Command, token string, err error) (apiv1.Session, error) {
	if err != nil {
		return apiv1.Session{}, err
	}
	shown := presentSession(session)
	shown.Attach = c.presentAttach(session, token)
	return shown, nil
}

func presentSession(s store.Command) apiv1.Session {
	kind, expiry := control.KindProcess, s.CreatedAt.Add(control.Retention)
	if s.Traits.Terminal {
		kind = control.KindTerminal
	} else if s.Traits.Port != 0 {
		kind, expiry = control.KindPort, s.TokenExpiresAt
	}
	return apiv1.Session{
		ID: s.ID, SandboxID: s.SandboxID, Kind: kind, State: string(s.State), Scopes: []string{kind + ":connect"},
		TargetPort: orNull(s.Traits.Port), TargetProtocol: orNull(s.Traits.Protocol),
		CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt, ExpiresAt: &expiry,
	}
}

func (c *call) presentAttach(s store.Command, token string) *apiv1.Attach {
	address := root + "/sessions/" + s.ID
	if c.StreamOrigin != nil {
		address = c.StreamOrigin(c.r) + address
	}
	attach := &apiv1.Attach{
		URL: address + "/attach", Token: token, ExpiresAt: s.TokenExpiresAt,
		TokenTransport: []string{"first_frame", "sec_websocket_protocol", "authorization_header"},
	}
	switch {
	case s.Traits.Port != 0:
		attach.URL, attach.TokenTransport = address+"/proxy", []string{"authorization_header"}
		if s.Traits.Protocol == control.ProtocolHTTP && c.Previews != nil {
			attach.PreviewURL = c.Previews.address(s.ID, token)
		}
	case !s.Traits.Terminal:
		attach.EventsURL = new(address + "/events")
	}
	return attach
}

// session is the one in the path, if the token opens it.
func (c *call) session(token string) (store.Command, error) {
	for _, key := range []string{"token", "access_token", "data_plane_token"} {
		// A proxy's query is the guest's own.
		if c.r.URL.Query().Has(key) && c.parameters["rest"] == "" {
			return store.Command{}, errs.Field(key, "a token in a URL ends up in logs: send `Authorization: Bearer TOKEN`")
		}
	}
	return c.Control.AuthorizeSession(c.ctx, c.parameters["session_id"], token)
}
