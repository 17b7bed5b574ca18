package client

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/tunnel"
)

// OpenPort gets access to a port on a sandbox's loopback. For HTTP, the session's Attach has a PreviewURL.
func (c *Client) OpenPort(ctx context.Context, sandboxID string, r apiv1.CreatePortSessionRequest) (apiv1.Session, error) {
	return call[apiv1.Session](ctx, c, request{method: http.MethodPost, path: sandboxPath(sandboxID) + "/port-sessions", body: r, key: newKey()})
}

// Tunnel carries TCP connections to one port of a sandbox. It is safe for concurrent use.
type Tunnel struct {
	sandboxID, id string

	mu sync.Mutex
	session
}

// OpenTunnel returns a tunnel to a port on a sandbox's loopback, where nothing need listen yet.
func (c *Client) OpenTunnel(ctx context.Context, sandboxID string, port int) (*Tunnel, error) {
	opened, err := c.OpenPort(ctx, sandboxID, apiv1.CreatePortSessionRequest{Port: port, Protocol: "tcp"})
	if err != nil {
		return nil, err
	}
	t := &Tunnel{sandboxID: sandboxID, id: opened.ID, session: session{client: c, path: sessionPath(sandboxID, opened.ID)}}
	return t, t.take(opened.Attach)
}

// Carry joins conn to a new connection to the port, until both directions have ended. It closes conn.
func (t *Tunnel) Carry(ctx context.Context, conn *net.TCPConn) error {
	defer conn.Close()
	for attach, err := t.current(ctx, ""); ; attach, err = t.current(ctx, attach.Token) {
		if err != nil {
			return err
		}
		if socket, err := t.client.dial(ctx, attach.URL, http.Header{"Authorization": {"Bearer " + attach.Token}}); err == nil {
			return tunnel.Join(ctx, socket, conn)
		} else if !expired(err) {
			return err
		}
	}
}

// current renews the token if it is still the one that has expired.
func (t *Tunnel) current(ctx context.Context, expiredToken string) (_ apiv1.Attach, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.attach.Token == expiredToken {
		err = t.renew(ctx)
	}
	return t.attach, err
}

// Close ends the tunnel's connections, and its token.
func (t *Tunnel) Close(ctx context.Context) error { return t.client.Revoke(ctx, t.sandboxID, t.id) }
