package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/coder/websocket"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/packed"
)

// socket is a command's WebSocket. One goroutine may send while another reads.
type socket struct {
	*websocket.Conn
	wire           *gatherer
	sent, received []byte
}

func (c *Client) openSocket(ctx context.Context, address string) (*socket, error) {
	through, wire := *c.http, &gatherer{transport: cmp.Or(c.http.Transport, http.DefaultTransport)}
	through.Transport = wire
	conn, err := dialThrough(ctx, &through, c.resolve(address), nil)
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(maxEventBytes)
	return &socket{Conn: conn, wire: wire}, nil
}

// next gives an event whose Data lasts until the next call.
func (s *socket) next(ctx context.Context) (apiv1.Event, error) {
	kind, message, err := s.Reader(ctx)
	record := packed.Record{Kind: packed.Event}
	if err == nil && kind == websocket.MessageBinary {
		record, err = packed.ReadOnly(message, s.received, maxEventBytes)
		s.received = record.Data
	} else if err == nil {
		record.Data, err = io.ReadAll(message)
	}
	return eventIn(record, err)
}

func (s *socket) send(ctx context.Context, frame apiv1.Frame, binary bool) error {
	kind := websocket.MessageText
	if frame.Type == apiv1.FrameInput && binary {
		kind, s.sent = websocket.MessageBinary, packed.Record{Kind: packed.Input, Seq: frame.Seq, Data: frame.Data}.Append(s.sent[:0])
	} else {
		s.sent, _ = json.Marshal(frame) // plain data
	}
	s.wire.hold()
	return errors.Join(s.Write(ctx, kind, s.sent), s.wire.release())
}

// gatherer lies below a WebSocket, whose library would make a system call for each 4 KiB that a client sends.
type gatherer struct {
	transport http.RoundTripper
	io.ReadWriteCloser

	mu       sync.Mutex
	holding  bool
	gathered []byte
}

func (g *gatherer) RoundTrip(out *http.Request) (*http.Response, error) {
	in, err := g.transport.RoundTrip(out)
	if err != nil {
		return nil, err
	}
	if upgraded, ok := in.Body.(io.ReadWriteCloser); ok {
		g.ReadWriteCloser, in.Body = upgraded, g
	}
	return in, nil
}

func (g *gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.holding {
		return g.ReadWriteCloser.Write(p)
	}
	g.gathered = append(g.gathered, p...)
	return len(p), nil
}

func (g *gatherer) hold() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.holding = true
}

func (g *gatherer) release() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, err := g.ReadWriteCloser.Write(g.gathered)
	g.holding, g.gathered = false, g.gathered[:0]
	return err
}
