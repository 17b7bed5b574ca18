// Package console serves the web console: its files, its sign-in, and the native API to a browser that has signed in.
//
// A browser sends a cookie to every port of a host, and a forwarded one is a guest's. So the cookie has only half of a
// sign-in's secret. The page keeps the other half, the key, where only its own origin can read it.
package console

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

const (
	// pagePolicy leaves no way from text to markup or code, even if the page had a fault.
	pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " +
		"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
	dataPolicy = "default-src 'none'; frame-ancestors 'none'; sandbox"

	keyHeader = "Hutch-Console-Key"
	// These stand for headers in a download's address and a WebSocket's.
	keyParameter, projectParameter = "console_key", "console_project"
)

var socketPath = regexp.MustCompile(`^/v1/sessions/([^/]+)/attach$`)

// Door serves one listener, and nothing that a guest has written runs there.
type Door struct {
	Control *control.Control
	Log     *slog.Logger
	// Base is how browsers reach it.
	Base *url.URL
	API  http.Handler
}

func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": dataPolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer", "Cache-Control": "no-store",
		"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
	} {
		w.Header().Set(name, value)
	}
	if err := d.dispatch(w, r); err != nil {
		d.refuse(w, r, err)
	}
}

func (d *Door) dispatch(w http.ResponseWriter, r *http.Request) error {
	switch path := r.URL.EscapedPath(); {
	case !d.isOwnHost(r.Host):
		return errs.New(errs.Forbidden, "the console is at %s: to reach it by another name, give the server --console-url", d.Base)
	case path != "/session" && !strings.HasPrefix(path, "/v1/"):
		front.SetOperation(r, "getPage")
		return serveFile(w, r)
	case !d.isOwnPage(r):
		return errs.New(errs.Forbidden, "this is for the console's own page: programs use the API's address")
	case path == "/session" && r.Method == http.MethodPost:
		return d.signIn(w, r)
	case path == "/session" && r.Method == http.MethodDelete:
		return d.signOut(w, r)
	case socketPath.MatchString(path):
		return d.relaySocket(w, r)
	case path == "/session", strings.HasPrefix(path, "/v1/sessions/"): // which would relay a guest's pages
		return errs.New(errs.NotFound, "the console does not serve that route")
	}
	secret, err := d.secretIn(r)
	if err != nil {
		return err
	}
	inner := r.Clone(r.Context())
	inner.Header.Set("Authorization", "Bearer "+secret)
	if project := r.URL.Query().Get(projectParameter); project != "" {
		inner.Header.Set(apiv1.HeaderProject, project)
	}
	d.API.ServeHTTP(w, inner)
	return nil
}

// isOwnHost stops a page whose own name has come to lead here. Any port will do, for a tunnel.
func (d *Door) isOwnHost(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	return name == d.Base.Hostname() || front.IsLoopback(name) && front.IsLoopback(d.Base.Hostname())
}

// isOwnPage takes a GET with no Origin, which is how a browser sends its own page's.
func (d *Door) isOwnPage(r *http.Request) bool {
	if cmp.Or(r.Header.Get("Sec-Fetch-Site"), "same-origin") != "same-origin" {
		return false
	} else if origin := r.Header.Get("Origin"); origin != "" {
		return strings.EqualFold(origin, d.Base.Scheme+"://"+r.Host)
	}
	return r.Method == http.MethodGet && r.Header.Get("Upgrade") == ""
}

// relaySocket has the socket end with the sign-in. The API takes the session's own token from its first frame.
func (d *Door) relaySocket(w http.ResponseWriter, r *http.Request) error {
	// The admin's sign-in is in one project, and the session may be in another.
	attended, err := d.Control.AttendSession(r.Context(), socketPath.FindStringSubmatch(r.URL.EscapedPath())[1])
	if err != nil {
		return err
	}
	return d.asSignedIn(r.WithContext(attended), "attachSession", func(signedIn context.Context) error {
		ctx, end := context.WithCancelCause(r.Context())
		defer end(nil)
		defer context.AfterFunc(signedIn, func() { end(context.Cause(signedIn)) })()
		d.API.ServeHTTP(w, r.WithContext(ctx))
		return nil
	})
}

func (d *Door) asSignedIn(r *http.Request, call string, do func(context.Context) error) (err error) {
	secret, err := d.secretIn(r)
	if err != nil {
		return err
	}
	ctx, leave, err := d.Control.Enter(withOrigin(r, call), secret, "")
	if err != nil {
		return err
	}
	defer func() { leave(err) }()
	return do(ctx)
}

func withOrigin(r *http.Request, call string) context.Context {
	front.SetOperation(r, call)
	return front.WithOrigin(r, control.Origin{Call: call, RequestID: front.RequestID(r)})
}

func (d *Door) refuse(w http.ResponseWriter, r *http.Request, err error) {
	shown, status := front.NativeError(front.Explain(r.Context(), d.Log, r, front.RequestID(r), err))
	reply(w, status, shown)
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a browser that has left needs no answer
}
