package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// openChannel returns a pipe to the host that never ends: while the host is away, reading waits.
func openChannel(kind string) (io.ReadWriter, error) {
	switch kind {
	case wire.ChannelSerial:
		return openSerialPort()
	case wire.ChannelVsock:
		return openVsockPort()
	case wire.ChannelStdio:
		return openStdioPort()
	default:
		return nil, fmt.Errorf("unknown channel %q", kind)
	}
}

type serialPort struct {
	*os.File
	raw syscall.RawConn
}

func openSerialPort() (*serialPort, error) {
	path, err := awaitDevice("/dev/vport*")
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	raw, err := file.SyscallConn()
	return &serialPort{file, raw}, err
}

func (s *serialPort) Read(p []byte) (n int, err error) {
	waitErr := s.raw.Read(func(fd uintptr) bool {
		n, err = unix.Read(int(fd), p)
		// A port without a host reads as empty. The poller is edge-triggered, so waiting on it does not spin.
		return n != 0 && !errors.Is(err, unix.EAGAIN)
	})
	return max(n, 0), errors.Join(waitErr, err)
}

// vsockPort joins the host's successive connections into one pipe.
type vsockPort struct {
	accepted chan *os.File
	reading  *os.File
	writing  atomic.Pointer[os.File]
}

func openVsockPort() (*vsockPort, error) {
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	address := &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.VsockPort}
	if err := errors.Join(unix.Bind(listener, address), unix.Listen(listener, 8)); err != nil {
		return nil, err
	}
	v := &vsockPort{accepted: make(chan *os.File)}
	go v.accept(listener)
	return v, nil
}

func (v *vsockPort) accept(listener int) {
	var previous *os.File
	for {
		fd, peer, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if err != nil {
			continue
		}
		conn := os.NewFile(uintptr(fd), "vsock")
		// Whoever holds the channel is root here, so a guest process must never get it by a loopback transport.
		if from, ok := peer.(*unix.SockaddrVM); !ok || from.CID != unix.VMADDR_CID_HOST {
			_ = conn.Close()
			continue
		}
		if previous != nil {
			_ = previous.Close()
		}
		previous = conn
		v.accepted <- conn
	}
}

func (v *vsockPort) Read(p []byte) (int, error) {
	for {
		if v.reading == nil {
			v.reading = <-v.accepted
			v.writing.Store(v.reading)
		}
		if n, _ := v.reading.Read(p); n > 0 {
			return n, nil
		}
		v.reading = nil
	}
}

// Write drops what a broken connection cannot take. Flow control soon stalls the session, until the next one ends it.
func (v *vsockPort) Write(p []byte) (int, error) {
	_, _ = v.writing.Load().Write(p)
	return len(p), nil
}
