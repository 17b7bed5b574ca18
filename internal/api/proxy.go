package api

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/tunnel"
)

const maxGuestHeaderBytes = 256 << 10

func proxySession(c *call) error {
	session, err := c.session(c.bearer())
	if err != nil {
		return err
	} else if session.Traits.Protocol == control.ProtocolTCP {
		return c.tunnel(session)
	}
	c.proxy(session, c.parameters["rest"], func(out *http.Request) { out.Header.Del("Authorization") }, func(in *http.Response) {
		// This is the API's origin, where a guest's page must have no power.
		in.Header.Set("Content-Security-Policy", "sandbox")
		for _, name := range []string{"Set-Cookie", "Strict-Transport-Security", "Alt-Svc", "Clear-Site-Data"} {
			in.Header.Del(name)
		}
	})
	return nil
}

// proxy relays a request to a session's port, with events and upgrades. The guest sees it as one to localhost, which is all
// that many development servers accept.
func (c *call) proxy(session store.Command, escapedPath string, editRequest func(*http.Request), editResponse func(*http.Response)) {
	// The transport dials under a context that outlives the request, and a sleeping sandbox may keep that waiting.
	conn, err := c.Control.DialPort(c.ctx, session)
	if err != nil {
		c.fail(err)
		return
	}
	defer conn.Close()
	c.w.Header().Del("X-Request-Id")
	c.w.Header().Del("X-Content-Type-Options")
	relay := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetXForwarded()
			r.Out.Host = fmt.Sprint("localhost:", session.Traits.Port)
			r.Out.URL = &url.URL{Scheme: "http", Host: r.Out.Host, RawPath: escapedPath, RawQuery: r.In.URL.RawQuery}
			r.Out.URL.Path, _ = url.PathUnescape(escapedPath) // the server has parsed it
			editRequest(r.Out)
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxGuestHeaderBytes,
		},
		FlushInterval:  -1,
		ModifyResponse: func(in *http.Response) error { editResponse(in); return nil },
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			c.fail(errs.New(errs.Guest, "port %d gave no HTTP reply: %.200q", session.Traits.Port, err))
		},
		ErrorLog: log.New(io.Discard, "", 0), // a guest could fill the log
	}
	// A guest may answer before it has read the whole request.
	_ = http.NewResponseController(c.w).EnableFullDuplex()
	relay.ServeHTTP(c.w, c.r)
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
