package gvisor

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// The agent's standard input and output. Named FIFOs are the one channel that survives a checkpoint and can be reopened.
const (
	toGuestFile   = "run/to-guest"
	fromGuestFile = "run/from-guest"
)

// Dial implements runtime.Machine.
func (s *sandbox) Dial(context.Context) (net.Conn, error) {
	out, err := os.OpenFile(s.path(toGuestFile), os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	in, err := os.OpenFile(s.path(fromGuestFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	fsutil.WidenPipe(in)
	fsutil.WidenPipe(out)
	return fifoConn{in, out}, nil
}

// greet opens a session of the runtime's own, while its owner has none.
func (s *sandbox) greet(ctx context.Context) (session *wire.Session, end func(), err error) {
	conn, err := s.Dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	if session, err = wire.Open(ctx, conn); err != nil {
		return nil, nil, err
	}
	return session, func() { _, _ = conn.Close(), session.Close() }, nil
}

func (s *sandbox) awaitAgent(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.transferTimeout(), errSilent)
	defer cancel()
	_, end, err := s.greet(ctx)
	if err == nil {
		end()
	}
	return err
}

// fifoConn has no addresses.
type fifoConn struct{ in, out *os.File }

func (c fifoConn) Read(p []byte) (int, error)         { return c.in.Read(p) }
func (c fifoConn) Write(p []byte) (int, error)        { return c.out.Write(p) }
func (c fifoConn) Close() error                       { return errors.Join(c.in.Close(), c.out.Close()) }
func (fifoConn) LocalAddr() net.Addr                  { return nil }
func (fifoConn) RemoteAddr() net.Addr                 { return nil }
func (c fifoConn) SetReadDeadline(t time.Time) error  { return c.in.SetReadDeadline(t) }
func (c fifoConn) SetWriteDeadline(t time.Time) error { return c.out.SetWriteDeadline(t) }

func (c fifoConn) SetDeadline(t time.Time) error {
	return errors.Join(c.in.SetDeadline(t), c.out.SetDeadline(t))
}
