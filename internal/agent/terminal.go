package agent

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// openTerminal gives the agent two descriptors of a new terminal, so that input can end while output is still read.
func openTerminal(user account.Account, size wire.TerminalSize) (*stdio, error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fail(wire.ReasonTooManyProcesses, "the guest has no room for another terminal: %v", err)
	}
	s := &stdio{isTerminal: true}
	s.agent[1] = os.NewFile(uintptr(master), "terminal")
	if err := s.completeTerminal(master, user, size); err != nil {
		closeAll(s.child)
		closeAll(s.agent)
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	return s, nil
}

func (s *stdio) completeTerminal(master int, user account.Account, size wire.TerminalSize) error {
	keyboard, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	s.agent[0] = os.NewFile(uintptr(keyboard), "terminal")
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err := errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)); err != nil {
		return err
	}
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	s.child = [3]*os.File{slave, slave, slave}
	return errors.Join(slave.Chown(int(user.UID), -1), s.resize(size))
}

func (s *stdio) resize(size wire.TerminalSize) error {
	if !s.isTerminal {
		return fail(wire.ReasonUnsupported, "the process has no terminal")
	}
	raw, err := s.agent[1].SyscallConn()
	if err != nil {
		return err
	}
	// Control fails once the terminal has closed, and then its size does not matter.
	_ = raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
	return err
}
