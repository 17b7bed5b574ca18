package agent

import (
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const dialTimeout = 10 * time.Second

// Development servers often listen on just one of these.
var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

type halfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// connect joins a call to a port of the guest's.
func connect(c call) (*wire.Reply, error) {
	server := dialLoopback(c.Port)
	if server == nil {
		return &wire.Reply{PortClosed: true}, nil
	}
	return nil, join(c, server, done)
}

func connectSocket(c call, env map[string]string) (*wire.Reply, error) {
	server, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: c.Socket})
	if err != nil {
		return &wire.Reply{PortClosed: true}, nil //nolint:nilerr // the host starts a server, or says that there is none
	}
	encoded, _ := json.Marshal(env) // plain data
	return nil, join(c, server, &wire.Reply{Env: encoded})
}

// join sends the reply, and relays. Each direction ends by itself, and a fault ends both.
func join(c call, server halfCloser, reply *wire.Reply) error {
	defer server.Close()
	if err := wire.WriteMessage(c.stream, wire.KindReply, reply); err != nil {
		return err
	}
	relay := func(to halfCloser, from io.Reader) {
		if _, err := io.Copy(to, from); err != nil {
			_, _ = server.Close(), c.stream.Reset()
		}
		_ = to.CloseWrite()
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		relay(server, c.stream)
	}()
	relay(c.stream, server)
	<-sent
	return nil
}

func dialLoopback(port uint16) *net.TCPConn {
	for _, address := range loopbacks {
		if conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(address, port).String(), dialTimeout); err == nil {
			return conn.(*net.TCPConn)
		}
	}
	return nil
}
