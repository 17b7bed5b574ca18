package agent

import (
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const dialTimeout = 10 * time.Second

// Development servers often listen on just one of these.
var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// connect joins a call to a port of the guest's. Each direction ends by itself, and a fault ends both.
func connect(c call) (*wire.Reply, error) {
	server := dialLoopback(c.Port)
	if server == nil {
		return &wire.Reply{PortClosed: true}, nil
	}
	defer server.Close()
	if err := c.accept(); err != nil {
		return nil, err
	}
	relay := func(to interface {
		io.Writer
		CloseWrite() error
	}, from io.Reader) {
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
	return nil, nil
}

func dialLoopback(port uint16) *net.TCPConn {
	for _, address := range loopbacks {
		if conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(address, port).String(), dialTimeout); err == nil {
			return conn.(*net.TCPConn)
		}
	}
	return nil
}
