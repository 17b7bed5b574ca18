package guest

import (
	"context"
	"encoding/json"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// Conn is a connection to a port in a guest. It is a net.Conn, and has CloseWrite.
type Conn struct {
	*wire.Stream
	call *call
}

// Dial connects to a port on the guest's loopback. The connection ends with ctx.
func (c *Client) Dial(ctx context.Context, port uint16) (*Conn, error) {
	k, reply, err := c.begin(ctx, wire.Request{Op: wire.OpConnect, Port: port})
	if err != nil {
		return nil, err
	} else if reply.PortClosed {
		k.end()
		return nil, errs.New(errs.Guest, "nothing in the sandbox listens on port %d", port).With("reason", "port_closed")
	}
	_ = k.stream.SetDeadline(time.Time{}) // a connection may be quiet for any time
	return &Conn{k.stream, k}, nil
}

// ErrSocketClosed is DialSocket's if nothing listens.
var ErrSocketClosed = errs.New(errs.Guest, "nothing in the sandbox listens on the socket")

// DialSocket is Dial for a Unix socket whose server speaks only when it is spoken to. It also returns, as JSON, env with what
// the agent adds to a command's.
func (c *Client) DialSocket(ctx context.Context, path string, env map[string]string) (*Conn, json.RawMessage, error) {
	k, reply, err := c.begin(ctx, wire.Request{Op: wire.OpSocket, Socket: path, Env: env})
	if err != nil {
		return nil, nil, err
	} else if reply.PortClosed {
		k.end()
		return nil, nil, ErrSocketClosed
	}
	_ = k.stream.SetDeadline(time.Time{})
	return &Conn{k.stream, k}, reply.Env, nil
}

// Close ends both directions.
func (c *Conn) Close() error {
	c.call.end()
	return nil
}
