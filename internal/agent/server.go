package agent

import (
	"context"
	"errors"
	"io"

	"github.com/hutch-sandbox/hutch/internal/agent/output"
	"github.com/hutch-sandbox/hutch/internal/agent/trust"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// server answers the host's calls.
type server struct {
	identity  *identity
	processes *processTable
	freezer   freezer
	trust     *trust.Store
}

// call is one request, and the stream that it came on.
type call struct {
	wire.Request
	stream *wire.Stream
}

// handler serves one kind of call, as dispatch does.
type handler func(call) (*wire.Reply, error)

// done is the reply that says no more than that.
var done = &wire.Reply{}

// accept sends the first reply of a call that goes on.
func (c call) accept() error { return wire.WriteMessage(c.stream, wire.KindReply, done) }

// receive accepts a call, and copies the data that follows.
func (c call) receive(w io.Writer) error {
	if err := c.accept(); err != nil {
		return err
	}
	return wire.ReceiveData(w, c.stream)
}

func (s *server) serveSession(session *wire.Session) {
	s.identity.maybeRestored.Store(true)
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		go s.serveCall(stream)
	}
}

func (s *server) serveCall(stream *wire.Stream) {
	defer stream.Close()
	var request wire.Request
	if err := wire.ReadMessage(stream, wire.KindRequest, &request); err != nil {
		return
	}
	reply, err := s.dispatch(stream, request)
	if err != nil {
		failure, classified := errors.AsType[*wire.Failure](err)
		if !classified {
			failure = &wire.Failure{Reason: wire.ReasonFailed, Message: err.Error()}
		}
		reply = &wire.Reply{Failure: failure}
	}
	if reply != nil {
		_ = wire.WriteMessage(stream, wire.KindReply, reply) // a host that has left needs no answer
	}
}

// dispatch serves one call, and returns the reply that ends it, if it ends with one.
func (s *server) dispatch(stream *wire.Stream, r wire.Request) (*wire.Reply, error) {
	c := call{r, stream}
	switch {
	case r.Op == wire.OpConfigure && r.Settings != nil:
		return done, errors.Join(s.identity.apply(*r.Settings), s.freezer.thaw())
	case r.Op == wire.OpFreeze:
		return done, s.freezer.freeze(r.Flush)
	case r.Op == wire.OpMount:
		return done, volumes.mount(r.Mounts)
	case r.Op == wire.OpTrust:
		return done, s.trust.Add(r.Authority)
	case r.Op == wire.OpStart && r.Command != nil:
		r.Command.Env = s.trust.Under(r.Command.Env)
		started, err := s.processes.start(*r.Command)
		if err == nil && r.Attach {
			return nil, s.attach(stream, started.ID, 0)
		}
		return &wire.Reply{Processes: []wire.Process{started}}, err
	case r.Op == wire.OpAttach:
		return nil, s.attach(stream, r.ProcessID, r.AfterSeq)
	case r.Op == wire.OpStdin && r.Input != nil:
		return done, s.withStdio(r.ProcessID, func(files *stdio) error { return files.feedPiece(*r.Input, c.receive) })
	case r.Op == wire.OpResize && r.Terminal != nil:
		return done, s.withStdio(r.ProcessID, func(files *stdio) error { return files.resize(*r.Terminal) })
	case r.Op == wire.OpConnect:
		return connect(c)
	case r.Op == wire.OpSocket:
		return connectSocket(c, s.trust.Under(r.Env))
	case r.Op == wire.OpStats:
		return &wire.Reply{Stats: new(measure())}, nil
	case r.Op == wire.OpProcess:
		found, err := s.processes.describe(r.ProcessID, r.PID)
		return &wire.Reply{Processes: []wire.Process{found}}, err
	case r.Op == wire.OpProcesses:
		page, more := s.processes.list(r.ProcessID, r.Limit)
		return &wire.Reply{Processes: page, More: more}, nil
	case r.Op == wire.OpHistory:
		return &wire.Reply{Processes: s.processes.history(r.Limit)}, nil
	case r.Op == wire.OpTail:
		tail, err := s.processes.tail(r.ProcessID, r.Limit)
		return &wire.Reply{Tail: tail}, err
	case r.Op == wire.OpSignal:
		return done, s.processes.signal(r.ProcessID, r.Signal, r.ToGroup)
	case r.Op == wire.OpKill:
		return done, s.processes.kill(r.ProcessID)
	case fileCalls[r.Op] != nil:
		return fileCalls[r.Op](c)
	case changeCalls[r.Op] != nil:
		return changeCalls[r.Op](c)
	default:
		return nil, fail(wire.ReasonUnsupported, "this sandbox's agent does not know the call %q", r.Op)
	}
}

// attach sends a process's output after afterSeq, and then its exit.
func (s *server) attach(stream *wire.Stream, id string, afterSeq uint64) error {
	p, err := s.processes.find(id)
	if err != nil {
		return err
	}
	reader, from := p.output.Follow(afterSeq)
	defer reader.Close()
	// Only the PID is sent, as the host knows the rest and an argv can be large.
	if err := wire.WriteMessage(stream, wire.KindReply, wire.Reply{Processes: []wire.Process{{ID: id, PID: p.PID}}, Attached: true}); err != nil {
		return err
	}
	if from != afterSeq {
		if err := wire.WriteFrame(stream, wire.Frame{Kind: wire.KindGap, Seq: from}); err != nil {
			return err
		}
	}
	hostPresent, release := whileHostIsPresent(stream)
	defer release()
	for {
		quiet, cancel := context.WithTimeout(hostPresent, wire.HeartbeatInterval)
		chunk, err := reader.Next(quiet)
		cancel()
		frame := outputFrame(chunk)
		switch {
		case errors.Is(err, io.EOF):
			// The log closes after the exit is recorded, which then never changes.
			return wire.WriteMessage(stream, wire.KindExit, p.Exit)
		case errors.Is(err, context.DeadlineExceeded):
			frame.Kind = wire.KindHeartbeat
		case err != nil:
			return err
		}
		if err := sendOutput(stream, frame, reader); err != nil {
			return err
		}
	}
}

// whileHostIsPresent is for a call on which the host sends nothing more.
func whileHostIsPresent(stream *wire.Stream) (_ context.Context, release func()) {
	present, left := context.WithCancel(context.Background())
	go func() {
		_, _ = stream.Read(make([]byte, 1))
		left()
	}()
	return present, left
}

func outputFrame(chunk output.Chunk) wire.Frame {
	if chunk.Stderr {
		return wire.Frame{Kind: wire.KindStderr, Seq: chunk.Seq, Payload: chunk.Data}
	}
	return wire.Frame{Kind: wire.KindStdout, Seq: chunk.Seq, Payload: chunk.Data}
}

// sendOutput sends a frame, and in the same write the chunks that are waiting behind it.
func sendOutput(stream io.Writer, first wire.Frame, reader *output.Reader) error {
	if !reader.Ready() {
		return wire.WriteFrame(stream, first)
	}
	bulk := wire.BorrowBulk()
	defer bulk.Return()
	frames := first.Append(bulk[:0])
	for len(frames) < wire.BatchBytes-wire.MaxDataBytes+wire.SmallBytes && reader.Ready() {
		chunk, err := reader.Next(context.Background())
		if err != nil {
			return err
		}
		frames = outputFrame(chunk).Append(frames)
	}
	_, err := stream.Write(frames)
	return err
}

func (s *server) withStdio(id string, use func(*stdio) error) error {
	p, err := s.processes.find(id)
	if err != nil {
		return err
	}
	return use(p.stdio)
}
