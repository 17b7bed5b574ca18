package wire

import (
	"io"
	"net"
	"sync"
	"time"
)

// Serve is the guest's end of the link. It calls handle, in a new goroutine, with each session that the host starts,
// and returns when reading from port fails.
//
// A session ends only when the next begins. While the host is away its streams therefore stall, and so do the commands
// that write to them: a server can restart without a byte of output being dropped.
func Serve(port io.ReadWriter, handle func(*Session)) error {
	in := newDecoder(port)
	out := &sharedPort{port: port}
	for {
		greeting, err := in.nextHello()
		if err != nil {
			return err
		}
		received, feed := io.Pipe()
		link := &guestLink{PipeReader: received, out: out}
		out.begin(link, hello{greeting.nonce, Version})
		go handle(newGuestSession(link))
		_, _ = io.Copy(feed, in) // a broken port fails the next read too
		_ = feed.Close()
	}
}

// sharedPort lets only the newest session write.
type sharedPort struct {
	port io.Writer

	mu      sync.Mutex
	current *guestLink
}

func (s *sharedPort) begin(link *guestLink, answer hello) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = link
	_, _ = s.port.Write(answer.encode()) // a host that gets no answer greets again
}

func (s *sharedPort) write(link *guestLink, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != link {
		return net.ErrClosed
	}
	_, err := s.port.Write(data)
	return err
}

// guestLink is the guest's end of one session. It has no addresses and ignores deadlines.
type guestLink struct {
	*io.PipeReader
	out *sharedPort
}

func (l *guestLink) Write(p []byte) (int, error) {
	if err := l.out.write(l, stuff(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (l *guestLink) Close() error {
	_ = l.PipeReader.Close()
	return l.out.write(l, []byte{escape, markBye})
}

func (*guestLink) LocalAddr() net.Addr              { return nil }
func (*guestLink) RemoteAddr() net.Addr             { return nil }
func (*guestLink) SetDeadline(time.Time) error      { return nil }
func (*guestLink) SetReadDeadline(time.Time) error  { return nil }
func (*guestLink) SetWriteDeadline(time.Time) error { return nil }
