package control

import (
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const inputPieceBytes = 256 << 10

// Input gives the command a piece of input, and returns once the guest has it. It waits while the command does not read,
// and across a pause. Like Resize and Signal, it may be called while Next waits.
func (s *Stream) Input(piece wire.Input, data []byte) error {
	return s.steer(func(agent *guest.Client) error { return agent.Input(s.ctx, s.command, piece, data) })
}

// Resize changes the command's terminal.
func (s *Stream) Resize(size TerminalSize) error {
	if err := size.check("resize"); err != nil {
		return err
	}
	return s.steer(func(agent *guest.Client) error { return agent.Resize(s.ctx, s.command, size.onWire()) })
}

// Signal signals the command, unless it has ended.
func (s *Stream) Signal(number int, toGroup bool) error {
	if err := checkRange("signal", &number, 1, maxSignal); err != nil {
		return err
	}
	err := s.steer(func(agent *guest.Client) error { return agent.Signal(s.ctx, s.command, number, toGroup) })
	s.control.recordBounded(s.ctx, s.sandbox, "command.signal", err, details{"session": s.command, "signal": decimal(number)})
	if err != nil && errs.From(err).Detail("reason") == string(wire.ReasonProcessExited) {
		return nil
	}
	return err
}

// Abort makes Next fail.
func (s *Stream) Abort(cause error) { s.holder.end(cause) }

func (s *Stream) steer(call func(*guest.Client) error) error {
	return s.control.persist(s.ctx, s.sandbox, keepWaiting, call)
}

// feed gives the command all of its input.
func (s *Stream) feed(input []byte) {
	if err := inPieces("run", input, true, s.Input); err != nil {
		s.Abort(err)
	}
}

// inPieces numbers a writer's input, so that a piece which a pause has cut off can be sent again. With last, the input ends there.
func inPieces(writer string, input []byte, last bool, send func(wire.Input, []byte) error) error {
	for piece := (wire.Input{Writer: writer}); len(input) > 0 || last && !piece.Last; {
		data := input[:min(inputPieceBytes, len(input))]
		input = input[len(data):]
		piece.Seq, piece.Last = piece.Seq+1, last && len(input) == 0
		if err := send(piece, data); err != nil {
			return err
		}
	}
	return nil
}
