package agent

import (
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// lateOutputWait is how long a command's children may go on writing to its output after it has exited. It lets
// `cmd > >(filter)` finish, while `server &` does not hold the command open.
const lateOutputWait = 250 * time.Millisecond

// stdio is the standard files of one command, by descriptor number.
type stdio struct {
	child, agent [3]*os.File
	isTerminal   bool
	input        inputCursor
	widths       [3]pipeWidth
}

// openStdio makes pipes that belong to user, who could not otherwise open /dev/stdout and its kin.
func openStdio(user account.Account, command wire.Command) (*stdio, error) {
	if command.Terminal != nil {
		return openTerminal(user, *command.Terminal)
	}
	s := &stdio{}
	var failures error
	for fd := range 3 {
		var err error
		switch {
		case fd > 0:
			s.agent[fd], s.child[fd], err = openPipe(0)
		case command.Stdin:
			s.agent[fd], s.child[fd], err = openPipe(1)
		default:
			s.child[fd], err = os.Open(os.DevNull)
		}
		if s.agent[fd] != nil {
			err = s.agent[fd].Chown(int(user.UID), int(user.GID))
		}
		failures = errors.Join(failures, err)
	}
	if failures != nil {
		closeAll(s.child)
		closeAll(s.agent)
		return nil, failures
	}
	return s, nil
}

// openPipe gives the agent the end of that number. Unlike os.Pipe, it leaves the other end out of the poller.
func openPipe(agentsEnd int) (agent, child *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	_ = unix.SetNonblock(ends[agentsEnd], true) // never fails on a pipe
	return os.NewFile(uintptr(ends[agentsEnd]), "pipe"), os.NewFile(uintptr(ends[1-agentsEnd]), "pipe"), nil
}

func closeAll(files [3]*os.File) {
	for _, f := range files {
		_ = f.Close() // safe on nil
	}
}

// end tells the collectors that the command has exited.
func (s *stdio) end() {
	_ = s.agent[0].Close()
	s.widths[0].release()
	deadline := time.Now().Add(lateOutputWait)
	_ = s.agent[1].SetReadDeadline(deadline) // fails on a pipe that has ended already
	_ = s.agent[2].SetReadDeadline(deadline)
}

// collect reads one pipe, up to its end or to the deadline that end sets. It only lends keep the data.
func (s *stdio) collect(fd int, keep func(stderr bool, data []byte)) {
	pipe := s.agent[fd]
	if pipe == nil {
		return
	}
	var flow burst
	buffer := make([]byte, wire.SmallBytes)
	defer s.widths[fd].release()
	copyAll := func(r io.Reader) error {
		for {
			n, err := r.Read(buffer)
			if err != nil {
				return err
			}
			for chunk := range slices.Chunk(buffer[:n], wire.MaxDataBytes) {
				keep(fd == 2, chunk)
			}
			switch flooded := flow.add(n) && s.widths[fd].widen(pipe); {
			case flooded && len(buffer) < wire.BatchBytes:
				buffer = make([]byte, wire.BatchBytes)
			case flooded && n < len(buffer):
				// Each small write would otherwise wake the agent, the server and the client.
				time.Sleep(gatherTime)
			case n == len(buffer) && n < wire.MaxDataBytes:
				buffer = make([]byte, wire.MaxDataBytes)
			}
		}
	}
	if err := copyAll(pipe); !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = pipe.Close()
		return
	}
	// A slow reader may have kept the command's own last bytes in the pipe beyond the deadline.
	_ = pipe.SetReadDeadline(time.Time{})
	_ = copyAll(io.LimitReader(pipe, bufferedBytes(pipe)))
	go func() {
		// Closing now would end a background child, by SIGPIPE, at its next write.
		_, _ = io.Copy(io.Discard, pipe)
		_ = pipe.Close()
	}()
}

func (s *stdio) unreadBytes() int64 { return bufferedBytes(s.agent[1]) + bufferedBytes(s.agent[2]) }

func bufferedBytes(pipe *os.File) int64 {
	var count uint32
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { count, _ = unix.IoctlGetUint32(int(fd), unix.TIOCINQ) })
	}
	return int64(count)
}
