package uplink

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const maxAnswerBytes = 64 << 20

// Feed is a call that is answered with data.
type Feed[Question any] string

// Open returns the data, which ends with the call's failure, if any.
func (f Feed[Question]) Open(ctx context.Context, s *Session, q Question) (io.ReadCloser, error) {
	stream, end, err := s.begin(ctx, string(f), q)
	if err != nil {
		return nil, err
	}
	return &feedReader{ctx: ctx, frames: wire.NewFrameReader(stream), end: end}, nil
}

// Read is Open, for as long as read takes.
func (f Feed[Question]) Read(ctx context.Context, s *Session, q Question, read func(io.Reader) error) error {
	data, err := f.Open(ctx, s, q)
	if err != nil {
		return err
	}
	defer data.Close()
	return read(data)
}

// Handle adds its handler, whose context ends when the caller hangs up.
func (f Feed[Question]) Handle(h Handlers, handle func(context.Context, Question, io.Writer) error) {
	h[string(f)] = func(ctx context.Context, body json.RawMessage, stream *wire.Stream) {
		answer(ctx, stream, func(ctx context.Context) error {
			var q Question
			if err := json.Unmarshal(body, &q); err != nil {
				return err
			}
			return handle(ctx, q, feedWriter{ctx, stream})
		})
	}
}

type feedWriter struct {
	ctx    context.Context
	stream *wire.Stream
}

func (w feedWriter) Write(p []byte) (int, error) {
	if err := wire.WriteData(w.stream, p); err != nil {
		return 0, broken(w.ctx, err)
	}
	return len(p), nil
}

type feedReader struct {
	ctx    context.Context
	frames *wire.FrameReader
	end    func()
	unread []byte
	err    error
}

func (r *feedReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		var outcome reply
		switch frame, err := r.frames.Next(); {
		case err != nil:
			r.err = broken(r.ctx, err)
		case frame.Kind == wire.KindData:
			r.unread = frame.Payload
		case frame.Kind != wire.KindReply || json.Unmarshal(frame.Payload, &outcome) != nil:
			r.err = errors.New("the other end broke the protocol")
		case outcome.err() != nil:
			r.err = outcome.err()
		default:
			r.err = io.EOF
		}
	}
	if len(r.unread) == 0 {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *feedReader) Close() error {
	r.end()
	return nil
}

// Call is one that is answered with a value.
type Call[Question, Answer any] string

// Do makes the call.
func (c Call[Question, Answer]) Do(ctx context.Context, s *Session, q Question) (a Answer, err error) {
	err = Feed[Question](c).Read(ctx, s, q, func(r io.Reader) error {
		data, err := io.ReadAll(io.LimitReader(r, maxAnswerBytes))
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &a)
	})
	return a, err
}

// Handle is as for a Feed.
func (c Call[Question, Answer]) Handle(h Handlers, handle func(context.Context, Question) (Answer, error)) {
	Feed[Question](c).Handle(h, func(ctx context.Context, q Question, w io.Writer) error {
		a, err := handle(ctx, q)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(a)
	})
}

// Tunnel is a call that becomes a connection.
type Tunnel[Question any] string

// Open returns the connection, which outlasts ctx.
func (t Tunnel[Question]) Open(ctx context.Context, s *Session, q Question) (net.Conn, error) {
	opening, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	defer unwatch()
	stream, end, err := s.begin(opening, string(t), q)
	if err != nil {
		return nil, err
	}
	var outcome reply
	if err = wire.ReadMessage(stream, wire.KindReply, &outcome); err != nil {
		err = broken(ctx, err)
	} else if err = outcome.err(); err == nil {
		return tunnelEnd{stream, end}, nil
	}
	end()
	return nil, err
}

// tunnelEnd closes both directions, which a stream's own Close does not.
type tunnelEnd struct {
	net.Conn
	end func()
}

func (t tunnelEnd) Close() error {
	t.end()
	return nil
}

// Far is what a Tunnel leads to.
type Far interface {
	io.ReadWriteCloser
	// Ended is closed once it is.
	Ended() <-chan struct{}
}

// Handle adds what opens the far end. Each end is closed with the other.
func (t Tunnel[Question]) Handle(h Handlers, open func(context.Context, Question) (Far, error)) {
	h[string(t)] = func(ctx context.Context, body json.RawMessage, stream *wire.Stream) {
		var q Question
		var far Far
		// The caller sends nothing before the reply, so this read ends early only if it hangs up.
		ctx, hangUp := context.WithCancelCause(ctx)
		defer hangUp(nil)
		incoming, begun := bufio.NewReaderSize(stream, 16), make(chan struct{})
		go func() {
			defer close(begun)
			if _, err := incoming.Peek(1); err != nil {
				hangUp(ErrBroken)
			}
		}()
		err := json.Unmarshal(body, &q)
		if err == nil {
			opening, cancel := context.WithTimeoutCause(ctx, 2*time.Minute, errs.New(errs.Guest, "the sandbox's agent does not answer"))
			far, err = open(opening, q)
			cancel()
		}
		if err != nil {
			conclude(ctx, stream, err)
			return
		}
		defer far.Close()
		if wire.WriteMessage(stream, wire.KindReply, reply{}) != nil {
			return
		}
		pass := func(to io.Writer, from io.Reader) {
			_, _ = io.Copy(to, from) // however it ends, so does the tunnel
			_ = far.Close()
		}
		go func() {
			<-begun
			pass(far, incoming)
		}()
		go pass(stream, far)
		select {
		case <-far.Ended():
		case <-ctx.Done():
		}
	}
}
