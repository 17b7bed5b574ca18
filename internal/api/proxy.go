package api

import (
	"net/http"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/tunnel"
)

func proxySession(c *call) error {
	session, err := c.session(c.bearer())
	if err != nil {
		return err
	} else if session.Traits.Protocol == control.ProtocolTCP {
		return c.tunnel(session)
	}
	c.proxy(session, c.parameters["rest"], func(out *http.Request) { out.Header.Del("Authorization") }, front.Disarm)
	return nil
}

// proxy relays a request to a session's port.
func (c *call) proxy(session store.Command, escapedPath string, editRequest func(*http.Request), editResponse func(*http.Response)) {
	// The transport dials under a context that outlives the request, and a sleeping sandbox may keep that waiting.
	conn, err := c.Control.DialPort(c.ctx, session)
	if err != nil {
		c.fail(err)
		return
	}
	defer conn.Close()
	relay := front.Relay{Port: session.Traits.Port, EscapedPath: escapedPath, EditRequest: editRequest, EditResponse: editResponse, Fail: c.fail}
	relay.Serve(c.w, c.r, conn)
}

func (c *call) tunnel(session store.Command) error {
	guest, err := c.Control.DialPort(c.ctx, session)
	if err != nil {
		return err
	}
	defer guest.Close()
	conn, err := c.acceptSocket(nil)
	if conn == nil {
		return err
	}
	_ = tunnel.Join(c.ctx, conn, guest) // either end learns of a fault by its connection
	return nil
}
