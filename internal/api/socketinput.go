package api

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/packed"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// A command's exit waits until the client has been quiet this long, so that what the client sent along with the input
// that ended the command is acknowledged first. SPACE's clients stop reading at the exit.
const (
	settleQuiet = 50 * time.Millisecond
	settleLimit = 500 * time.Millisecond
)

// inputQueue holds the frames that take effect in order.
type inputQueue struct {
	frames chan apiv1.Frame
	writer string

	waiting    atomic.Int32
	lastActive atomic.Pointer[time.Time]
}

func (q *inputQueue) count(frames int32) {
	q.lastActive.Store(new(time.Now()))
	q.waiting.Add(frames)
}

func (q *inputQueue) settle() {
	for start := time.Now(); time.Since(start) < settleLimit; time.Sleep(settleQuiet / 10) {
		if last := q.lastActive.Load(); last == nil || q.waiting.Load() == 0 && time.Since(*last) > settleQuiet {
			return
		}
	}
}

// inputBuffers have held large input that is now in the guest.
var inputBuffers sync.Pool

func readInputRecord(message io.Reader) (apiv1.Frame, error) {
	var buffer []byte
	if used, ok := inputBuffers.Get().(*[]byte); ok {
		buffer = *used
	}
	record, err := packed.ReadOnly(message, buffer, maxFrameBytes-packed.HeaderBytes)
	switch {
	case errors.Is(err, packed.ErrMalformed):
		return apiv1.Frame{}, errs.New(errs.Invalid, "a binary message holds %v", err)
	case err != nil:
		return apiv1.Frame{}, connectionEnded(err)
	case record.Kind != packed.Input:
		return apiv1.Frame{}, errs.New(errs.Invalid, "a binary message must hold input, and not a record of kind %d", record.Kind)
	}
	return apiv1.Frame{Type: apiv1.FrameInput, Seq: record.Seq, Data: record.Data}, nil
}

// readFrames acts on signals and sizes at once, so that they pass input that the command does not read.
func (s *socket) readFrames() {
	for {
		frame, err := s.read()
		switch {
		case err != nil:
			s.send(s.failureEvents(err)...)
			return
		case frame.Type == apiv1.FrameClose:
			s.send(apiv1.Event{Type: apiv1.EventClosed, Reason: "client_closed"})
			return
		case frame.Type == apiv1.FrameResize:
			s.complain("invalid_resize", s.stream.Resize(control.TerminalSize{Cols: frame.Cols, Rows: frame.Rows}))
		case frame.Type == apiv1.FrameSignal:
			s.input.count(+1)
			s.acknowledge(frame, "backend_stream_error", s.stream.Signal(frame.Signal, frame.Group))
		case frame.Type == apiv1.FrameInput, frame.Type == apiv1.FrameCloseStdin, frame.Type == apiv1.FrameHeartbeat:
			s.input.count(+1)
			select {
			case s.input.frames <- frame:
			case <-s.ctx.Done():
				return
			}
		case frame.Type != apiv1.FrameAttach: // a client may send its token both ways
			s.complain("backend_stream_error", errs.Field("type", "%.64q is not a type of frame", frame.Type))
		}
	}
}

func (s *socket) deliverInput() {
	// A client that names no writer may number its frames as it likes.
	piece := wire.Input{Writer: cmp.Or(s.input.writer, rand.Text())}
	for {
		var frame apiv1.Frame
		select {
		case frame = <-s.input.frames:
		case <-s.ctx.Done():
			return
		}
		var err error
		if piece.Seq, piece.Last = piece.Seq+1, frame.Type == apiv1.FrameCloseStdin; s.input.writer != "" {
			piece.Seq = frame.Seq
		}
		if frame.Type != apiv1.FrameHeartbeat {
			err = s.stream.Input(piece, frame.Data)
		}
		if err != nil && !errors.Is(err, errs.Precondition) {
			// What follows must not overtake it.
			s.stream.Abort(err)
			return
		}
		if s.acknowledge(frame, "input_not_supported", err); cap(frame.Data) > wire.SmallBytes {
			inputBuffers.Put(&frame.Data)
		}
	}
}

func (s *socket) acknowledge(frame apiv1.Frame, failureCode string, err error) {
	defer s.input.count(-1)
	switch {
	case err != nil:
		s.complain(failureCode, err)
	case frame.Type == apiv1.FrameInput:
		s.send(apiv1.Event{Type: apiv1.EventInputAccepted, Seq: &frame.Seq})
	default:
		s.send(apiv1.Event{Type: apiv1.EventControlAccepted, Seq: &frame.Seq})
	}
}

// complain refuses one frame, and leaves the stream open. What ends the stream, the stream reports.
func (s *socket) complain(code string, err error) {
	if errors.Is(err, errs.Invalid) || errors.Is(err, errs.Precondition) {
		s.send(s.failureEvents(withEventCode(code, err))[0])
	}
}
