package e2b

import (
	"context"
	"crypto/subtle"

	"github.com/hutch-sandbox/hutch/internal/control"
)

const accessHeader, trafficHeader = "X-Access-Token", "E2b-Traffic-Access-Token"

func equalSecrets(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// withAccess makes a route inside a sandbox, which needs its access token.
func withAccess(pattern string, serve func(*call) error) route {
	return route{pattern, func(c *call) error { return c.serveByHeader(control.AccessPass, accessHeader, serve) }}
}

// withAnyToken also takes the sandbox's traffic token, which is all that the SDKs send to some routes. This door always gives one.
func withAnyToken(pattern string, serve func(*call) error) route {
	return route{pattern, func(c *call) error {
		if c.r.Header.Get(accessHeader) != "" {
			return c.serveByHeader(control.AccessPass, accessHeader, serve)
		}
		return c.serveByHeader(control.TrafficPass, trafficHeader, serve)
	}}
}

func (c *call) serveByHeader(kind control.PassKind, header string, serve func(*call) error) error {
	return c.serveByPass(kind, c.shownIn(header), serve)
}

func (c *call) shownIn(header string) func(pass string) bool {
	shown := c.r.Header.Get(header)
	return func(pass string) bool { return equalSecrets(pass, shown) }
}

func (c *call) serveByPass(kind control.PassKind, accepts func(pass string) bool, serve func(*call) error) (err error) {
	ctx, sandbox, leave, err := c.Control.EnterByPass(c.ctx, c.sandbox, kind, accepts)
	if err != nil {
		return err
	}
	defer func() { leave(err) }()
	c.ctx, c.sandbox = ctx, sandbox
	return serve(c)
}

// outlast gives the context for work that goes on after a request with the access token, until that token or the server ends.
func (c *call) outlast() (_ context.Context, end func(), err error) {
	detached, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	ctx, _, leave, err := c.Control.EnterByPass(detached, c.sandbox, control.AccessPass, c.shownIn(accessHeader))
	if err != nil {
		cancel()
		return nil, nil, err
	}
	unlink := context.AfterFunc(c.lifetime, cancel)
	return ctx, func() { unlink(); cancel(); leave(nil) }, nil
}
