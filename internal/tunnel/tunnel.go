// Package tunnel carries one TCP connection in a WebSocket. Binary messages are its bytes, and a text message ends one
// direction. A socket that closes before both have ended was cut short.
package tunnel

import (
	"context"
	"errors"
	"io"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"
)

const chunkBytes = 64 << 10

// Conn is one end of a TCP connection.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies both ways until both have ended, or either fails. It closes the socket and conn.
func Join(ctx context.Context, socket *websocket.Conn, conn Conn) error {
	defer socket.CloseNow() //nolint:errcheck // it has been closed in good order, or cannot be
	socket.SetReadLimit(-1) // messages are copied, not held
	directions, both := errgroup.WithContext(ctx)
	abort := func() { _ = conn.Close() }
	context.AfterFunc(both, abort) // Wait ends it too
	directions.Go(func() error { return send(both, socket, conn) })
	directions.Go(func() error {
		err := receive(both, socket, conn)
		if err == nil {
			// Only a read shows that the other end has gone, and conn may stay silent for ever.
			context.AfterFunc(socket.CloseRead(ctx), abort)
		}
		return err
	})
	if err := directions.Wait(); err != nil {
		return err
	}
	_ = socket.Close(websocket.StatusNormalClosure, "") // the other end is doing the same
	return nil
}

func send(ctx context.Context, socket *websocket.Conn, conn Conn) error {
	for chunk := make([]byte, chunkBytes); ; {
		n, err := conn.Read(chunk)
		if n > 0 {
			if err := socket.Write(ctx, websocket.MessageBinary, chunk[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return socket.Write(ctx, websocket.MessageText, nil)
		} else if err != nil {
			return err
		}
	}
}

func receive(ctx context.Context, socket *websocket.Conn, conn Conn) error {
	for {
		kind, message, err := socket.Reader(ctx)
		if err != nil {
			return err
		} else if kind == websocket.MessageText {
			_, err = io.Copy(io.Discard, message)
			return errors.Join(err, conn.CloseWrite())
		}
		if _, err := io.Copy(conn, message); err != nil {
			return err
		}
	}
}
