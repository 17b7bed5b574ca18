// Package e2b serves the wire that E2B's SDKs speak: its control API, its guest daemon "envd", and sandboxes' ports. All of it
// is answered on the host. It translates, and leaves every rule to package control.
package e2b

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	keyHeader = "X-Api-Key"
	// Some releases of the SDKs take only a key with their own prefix.
	keyPrefix, tokenPrefix = "e2b_", "hutch_"
)

// KeyOf spells a management token as an API key.
func KeyOf(token string) string { return strings.Replace(token, tokenPrefix, keyPrefix, 1) }

func tokenOf(key string) string {
	if rest, isKey := strings.CutPrefix(key, keyPrefix); isKey {
		return tokenPrefix + rest
	}
	return key
}

// route has a pattern as http.ServeMux takes it. An {sandbox} in it is the call's sandbox.
type route struct {
	pattern string
	serve   func(*call) error
}

// withKey makes a route that needs an API key. It asks about the scope first, so that no body is read for a call that would be refused.
func withKey(pattern string, scope apiv1.Scope, serve func(*call) error) route {
	return route{pattern, func(c *call) (err error) {
		if c.r.Header.Get(keyHeader) == "" {
			return errs.New(errs.Unauthorized, "this needs an API key: `hutch env e2b` prints one")
		}
		ctx, leave, err := c.Control.Enter(c.ctx, c.token(), "")
		if err != nil {
			return err
		}
		defer func() { leave(err) }()
		if err := c.Control.Permit(ctx, scope); err != nil {
			return err
		}
		c.ctx = ctx
		return serve(c)
	}}
}

// Door is safe for concurrent use.
type Door struct {
	Control *control.Control
	Log     *slog.Logger

	// lifetime ends what outlives its request.
	lifetime          context.Context
	api, envd, kernel *http.ServeMux
	watchers          watcherSet
	samples           sampleSet
}

// New returns a door whose work in the background ends with lifetime.
func New(lifetime context.Context, rules *control.Control, log *slog.Logger) *Door {
	d := &Door{Control: rules, Log: log, lifetime: lifetime}
	d.api = d.serving(false, sandboxRoutes, lifecycleRoutes, snapshotRoutes, secretRoutes, templateRoutes, volumeRoutes)
	d.envd = d.serving(true, envdRoutes, processRoutes, filesystemRoutes, watchRoutes)
	d.kernel = d.serving(true, interpreterRoutes)
	return d
}

func (d *Door) serving(inSandbox bool, tables ...[]route) *http.ServeMux {
	mux := http.NewServeMux()
	for _, r := range slices.Concat(append(tables, []route{{"/", unsupported}})...) {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) { d.answer(w, request, r, inSandbox) })
	}
	return mux
}

func unsupported(c *call) error {
	return withStatus(http.StatusNotImplemented, errs.New(errs.Invalid, "hutch does not support %s %.200q", c.r.Method, c.r.URL.Path))
}

// Before returns a handler that passes all that is not for this door on.
func (d *Door) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		to, addressed := destinationOf(r)
		switch {
		// A signed URL names no sandbox.
		case addressed && to.port == envdPort, !addressed && r.URL.Path == filesPath:
			d.envd.ServeHTTP(w, r)
		case addressed && to.port == interpreterPort:
			d.kernel.ServeHTTP(w, r)
		case addressed:
			d.answer(w, r, route{"port", relayToPort}, true)
		case d.isForAPI(r):
			d.api.ServeHTTP(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (d *Door) isForAPI(r *http.Request) bool {
	if strings.HasPrefix(r.URL.Path, "/v1/") {
		return false
	}
	_, pattern := d.api.Handler(r)
	return pattern != "/" && pattern != "" || r.Header.Get(keyHeader) != ""
}
