// Package api serves the native HTTP API. It translates, and leaves every rule to package control.
package api

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

const root = "/v1"

// Plane is a group of routes that take one kind of token.
type Plane int

// The planes.
const (
	Management Plane = 1 << iota
	Streams
)

// Handler serves one listener.
type Handler struct {
	Control *control.Control
	Log     *slog.Logger
	Planes  Plane
	// StreamOrigin tells a client where streams are served. Without it, that is here.
	StreamOrigin func(*http.Request) string
	Previews     *Previews
	// ConsoleURL is empty if there is no console.
	ConsoleURL string
	// Scrape, if set, serves /metrics to the admin token.
	Scrape http.Handler
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Handler: h, w: w, r: r, ctx: r.Context(), requestID: front.RequestID(r), plane: Management}
	if h.Planes == Streams {
		c.plane = Streams
	}
	w.Header().Set("X-Request-Id", c.requestID)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := c.dispatch(); err != nil {
		c.fail(err)
	}
}

func (c *call) dispatch() error {
	if page := c.publicPage(); page != nil {
		if c.r.Method != http.MethodGet && c.r.Method != http.MethodHead {
			return c.wrongMethod([]string{http.MethodGet, http.MethodHead})
		}
		page()
		return nil
	} else if c.r.URL.Path == "/metrics" && c.Scrape != nil && c.Planes&Management != 0 {
		return c.serveMetrics()
	}
	var allowed []string
	for _, route := range routes {
		parameters, matches := match(root+route.path, c.r.URL.EscapedPath())
		if route.has(subtree) {
			parameters, matches = matchSubtree(root+route.path, c.r.URL.EscapedPath())
		}
		if !matches {
			continue
		}
		c.plane, c.parameters = route.plane, parameters
		if c.Planes&route.plane == 0 {
			return errs.New(errs.NotFound, "this origin does not serve that route: streams and management are served apart")
		} else if route.method != c.r.Method && !route.has(subtree) {
			allowed = append(allowed, route.method)
			continue
		}
		if c.from(route.operationID); route.plane == Management {
			return c.serveWithToken(route)
		}
		return route.serve(c)
	}
	if allowed != nil {
		return c.wrongMethod(allowed)
	}
	return errs.New(errs.NotFound, "there is no route %.200q: /openapi.json lists them", c.r.URL.Path)
}

// from tells control what to know the request by.
func (c *call) from(operationID string) {
	front.SetOperation(c.r, operationID)
	c.ctx = front.WithOrigin(c.r, control.Origin{Call: operationID, RequestID: c.requestID, SandboxID: c.parameters["sandbox_id"]})
}

// serveWithToken asks about the scope first, so that no body is read for a call that would be refused.
func (c *call) serveWithToken(r route) (err error) {
	ctx, leave, err := c.Control.Enter(c.ctx, c.bearer(), c.r.Header.Get(apiv1.HeaderProject))
	if err != nil {
		return err
	}
	defer func() { leave(err) }()
	if err := c.Control.Permit(ctx, r.scope); err != nil {
		return err
	}
	c.ctx = ctx
	return r.serve(c)
}

// publicPage returns what writes a page that needs no token, or nil.
func (c *call) publicPage() func() {
	switch path := c.r.URL.Path; {
	case path == "/healthz", path == "/readyz":
		return func() {
			front.SetOperation(c.r, "getHealth")
			if path == "/readyz" {
				if err := c.Control.Ready(c.r.Context()); err != nil {
					c.fail(err)
					return
				}
			}
			c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			_, _ = io.WriteString(c.w, "ok")
		}
	case c.Planes&Management != 0 && (path == "/openapi.json" || path == "/openapi-m1.json"):
		return func() {
			front.SetOperation(c.r, "getOpenAPI")
			c.reply(http.StatusOK, document(path == "/openapi-m1.json"))
		}
	default:
		return nil
	}
}

func (c *call) wrongMethod(allowed []string) error {
	list := strings.Join(slices.Sorted(slices.Values(allowed)), ", ")
	c.w.Header().Set("Allow", list)
	return withStatus(http.StatusMethodNotAllowed, errs.New(errs.Invalid, "this route takes %s", list))
}

// match reads an escaped path by a pattern such as /sandboxes/{sandbox_id}:pause, which http.ServeMux cannot.
// No ID needs escaping, so one that has any is left as it is, and fails its check.
func match(pattern, path string) (parameters map[string]string, matches bool) {
	parameters = map[string]string{}
	for {
		literal, rest, more := strings.Cut(pattern, "{")
		if !more {
			return parameters, path == literal
		}
		if path, matches = strings.CutPrefix(path, literal); !matches {
			return nil, false
		}
		end := strings.IndexAny(path+"/", "/:")
		if end == 0 {
			return nil, false
		}
		var name string
		name, pattern, _ = strings.Cut(rest, "}")
		parameters[name], path = path[:end], path[end:]
	}
}

// matchSubtree gives what lies below the pattern as the parameter "rest".
func matchSubtree(pattern, path string) (parameters map[string]string, matches bool) {
	depth := strings.Count(pattern, "/") + 1
	segments := strings.SplitN(path, "/", depth+1)
	if parameters, matches = match(pattern, strings.Join(segments[:min(depth, len(segments))], "/")); matches {
		parameters["rest"] = "/" + strings.Join(segments[depth:], "")
	}
	return parameters, matches
}

func (c *call) reply(status int, body any) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.Header().Set("Cache-Control", "no-store")
	c.w.WriteHeader(status)
	encoder := json.NewEncoder(c.w)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil && c.ctx.Err() == nil {
		c.Log.Warn("cannot send a reply", "request", c.requestID, "error", err)
	}
}
