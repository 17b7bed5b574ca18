package guest

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// agent serves one call. It leaves the stream open, unless it closes it itself.
type agent func(stream *wire.Stream, request wire.Request)

// listen returns the host's end of a connection to a, and a function that waits for its calls once that is closed.
func (a agent) listen() (conn net.Conn, wait func()) {
	conn, port := net.Pipe()
	var calls sync.WaitGroup
	go func() {
		_ = wire.Serve(port, func(session *wire.Session) {
			for {
				stream, err := session.AcceptStream()
				if err != nil {
					return
				}
				calls.Go(func() {
					var request wire.Request
					if wire.ReadMessage(stream, wire.KindRequest, &request) == nil {
						a(stream, request)
					}
				})
			}
		})
	}()
	return conn, calls.Wait
}

// run gives test a client of a, in a bubble: time is fake, and a call that would hang for ever fails the test.
func (a agent) run(t *testing.T, test func(*testing.T, *Client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		conn, wait := a.listen()
		client, err := open(t.Context(), conn)
		must(t, err)
		defer func() {
			client.Close()
			synctest.Wait()
			wait()
		}()
		test(t, client)
	})
}

// says is an agent that answers every call with the same bytes, and then keeps silent.
func says(parts ...[]byte) agent {
	return func(stream *wire.Stream, _ wire.Request) { _, _ = stream.Write(bytes.Join(parts, nil)) }
}

// saysLast is says, but closes the stream.
func saysLast(parts ...[]byte) agent {
	return func(stream *wire.Stream, request wire.Request) {
		says(parts...)(stream, request)
		_ = stream.Close()
	}
}

func frame(kind wire.Kind, seq uint64, payload string) []byte {
	var out bytes.Buffer
	if err := wire.WriteFrame(&out, wire.Frame{Kind: kind, Seq: seq, Payload: []byte(payload)}); err != nil {
		panic(err)
	}
	return out.Bytes()
}

func reply(text string) []byte { return frame(wire.KindReply, 0, text) }
func exit(text string) []byte  { return frame(wire.KindExit, 0, text) }
func stdout(seq uint64) []byte { return frame(wire.KindStdout, seq, "out") }

var (
	accepted  = reply(`{}`)
	attached  = reply(`{"processes":[{"id":"p","pid":7}]}`)
	diskFull  = reply(`{"failure":{"reason":"disk_full","message":"no room"}}`)
	heartbeat = frame(wire.KindHeartbeat, 0, "")
	dataEnd   = frame(wire.KindEnd, 0, "")
)

// endless is a source of zeros.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// The calls, reduced to their errors.

func kill(t *testing.T, c *Client) error { return c.Kill(t.Context(), "p") }

func drain(t *testing.T, c *Client) error {
	_, err := c.Drain(t.Context(), "p", func(Event) {})
	return err
}

func describe(t *testing.T, c *Client) error {
	_, err := c.Process(t.Context(), "p")
	return err
}

func list(t *testing.T, c *Client) error {
	_, _, err := c.Processes(t.Context(), "a", 2)
	return err
}

func download(t *testing.T, c *Client) error {
	return c.ReadFile(t.Context(), wire.File{}, io.Discard, 100)
}

func upload(size int64) func(*testing.T, *Client) error {
	return func(t *testing.T, c *Client) error {
		return c.WriteFile(t.Context(), wire.File{}, io.LimitReader(endless{}, size))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectClass(t *testing.T, err error, class errs.Class, reason string) {
	t.Helper()
	if got, ok := errors.AsType[*errs.Error](err); !ok || got.Class != class || got.Detail("reason") != reason {
		t.Errorf("got %#v, want class %q and reason %q", err, class, reason)
	}
}
