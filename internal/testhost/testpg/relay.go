package testpg

import (
	"bytes"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

const socketName = ".s.PGSQL.5432"

// Fault is what a Relay does to a client's message. After any but Pass, the client is cut off.
type Fault int

// The faults.
const (
	Pass        Fault = iota
	LoseMessage       // the server sees the connection end
	LoseAnswer        // the server acts on it
)

// Relay stands between clients and a server, as a network that fails.
type Relay struct {
	// Down refuses new connections, and ends the others at their next message. Silent drops all that is sent.
	Down, Silent atomic.Bool

	dir, serverDir string
	onCommit       atomic.Pointer[func() Fault]
}

// Relay starts one that lasts as long as the test.
func (s *Server) Relay(t testing.TB) *Relay {
	t.Helper()
	dir, err := os.MkdirTemp(s.Dir, "relay-")
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("unix", filepath.Join(dir, socketName))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	r := &Relay{dir: dir, serverDir: s.Dir}
	r.OnCommit(func() Fault { return Pass })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.carry(client)
		}
	}()
	return r
}

// Through turns a URL of the server's into one of the relay's.
func (r *Relay) Through(url string) string { return strings.Replace(url, r.serverDir, r.dir, 1) }

// OnCommit sets what is asked about each COMMIT before it is passed on.
func (r *Relay) OnCommit(decide func() Fault) { r.onCommit.Store(&decide) }

func (r *Relay) carry(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("unix", filepath.Join(r.serverDir, socketName))
	if err != nil {
		return
	}
	var answerLost atomic.Bool
	var answering sync.WaitGroup
	answering.Go(func() {
		defer client.Close()
		pump(client, server, func([]byte) bool { return !answerLost.Load() }, &r.Silent)
	})
	defer answering.Wait()
	defer server.Close()
	pump(server, client, func(message []byte) bool {
		if r.Down.Load() {
			return false
		} else if !bytes.HasSuffix(message, []byte("COMMIT\x00")) {
			return true
		}
		fault := (*r.onCommit.Load())()
		answerLost.Store(fault == LoseAnswer)
		return fault != LoseMessage
	}, &r.Silent)
}

func pump(to, from net.Conn, goesOn func([]byte) bool, silent *atomic.Bool) {
	for buffer := make([]byte, 64<<10); ; {
		length, err := from.Read(buffer)
		if err != nil || !goesOn(buffer[:length]) {
			return
		} else if !silent.Load() {
			_, _ = to.Write(buffer[:length]) // the other direction finds that out
		}
	}
}
