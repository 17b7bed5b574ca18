package agent

import (
	"bytes"
	"io"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// endOfTransmission is Ctrl-D, which is how input ends at a terminal.
const endOfTransmission = 4

var errNoInput = fail(wire.ReasonUnsupported, "the process was started without standard input")

var pieces = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// inputCursor is the last piece that a command was given.
type inputCursor struct {
	mu   sync.Mutex
	last *wire.Input
}

// feedPiece gives a process a whole piece of input, once, or none of it.
func (s *stdio) feedPiece(piece wire.Input, receive func(io.Writer) error) error {
	if s.agent[0] == nil {
		return errNoInput
	}
	data := pieces.Get().(*bytes.Buffer)
	defer pieces.Put(data)
	data.Reset()
	if err := receive(data); err != nil {
		return err
	}
	s.input.mu.Lock()
	defer s.input.mu.Unlock()
	if last := s.input.last; last != nil && last.Writer == piece.Writer && last.Seq >= piece.Seq {
		return nil
	}
	s.input.last = &piece
	if data.Len() >= wire.MaxDataBytes {
		s.widths[0].widen(s.agent[0])
	}
	_, _ = data.WriteTo(unheeded{s.agent[0]})
	if piece.Last {
		s.endInput()
	}
	return nil
}

func (s *stdio) endInput() {
	// Either fails if the process has exited.
	if s.isTerminal {
		_, _ = s.agent[0].Write([]byte{endOfTransmission})
	} else {
		_ = s.agent[0].Close()
	}
}

// unheeded drops what its writer refuses: a process is free not to read its input.
type unheeded struct{ w io.Writer }

func (u unheeded) Write(p []byte) (int, error) {
	_, _ = u.w.Write(p)
	return len(p), nil
}
