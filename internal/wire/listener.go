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
		pass(feed, in)
	}
}

// pass copies one session's bytes. A broken port fails the next read too.
func pass(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	var in intake
	defer in.Close()
	for {
		data, err := in.Read(from)
		if err != nil {
			return
		} else if _, err := to.Write(data); err != nil {
			return
		}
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

func (s *sharedPort) write(link *guestLink, data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != link {
		return 0, net.ErrClosed
	}
	return s.port.Write(data)
}

// guestLink is the guest's end of one session. It has no addresses and ignores deadlines.
type guestLink struct {
	*io.PipeReader
	out *sharedPort
}

func (l *guestLink) Write(p []byte) (int, error) {
	return writeStuffed(p, func(stuffed []byte) (int, error) { return l.out.write(l, stuffed) })
}

func (l *guestLink) Close() error {
	_ = l.PipeReader.Close()
	_, err := l.out.write(l, []byte{escape, markBye})
	return err
}

func (*guestLink) LocalAddr() net.Addr              { return nil }
func (*guestLink) RemoteAddr() net.Addr             { return nil }
func (*guestLink) SetDeadline(time.Time) error      { return nil }
func (*guestLink) SetReadDeadline(time.Time) error  { return nil }
func (*guestLink) SetWriteDeadline(time.Time) error { return nil }
