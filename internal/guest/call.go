package guest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	maxMessageRunes = 1000
	// maxReplyProcesses is well above what an agent runs at once.
	maxReplyProcesses = 4096
)

// refusals classifies the agent's reasons. Any other is the guest's own failure.
var refusals = map[wire.Reason]errs.Class{
	wire.ReasonUnknownUser:      errs.Invalid,
	wire.ReasonBadDirectory:     errs.Invalid,
	wire.ReasonProgramNotFound:  errs.Invalid,
	wire.ReasonNotExecutable:    errs.Invalid,
	wire.ReasonNotAFile:         errs.Invalid,
	wire.ReasonUnknownProcess:   errs.NotFound,
	wire.ReasonPathNotFound:     errs.NotFound,
	wire.ReasonProcessExited:    errs.Conflict,
	wire.ReasonPermissionDenied: errs.Forbidden,
	wire.ReasonTooManyProcesses: errs.Exhausted,
	wire.ReasonDiskFull:         errs.Precondition,
	wire.ReasonUnsupported:      errs.Precondition,
	wire.ReasonPathExists:       errs.Conflict,
	wire.ReasonNotEmpty:         errs.Conflict,
	wire.ReasonFileChanged:      errs.Conflict,
	wire.ReasonBadPath:          errs.Invalid,
	wire.ReasonBadArchive:       errs.Invalid,
	wire.ReasonTooManyWatches:   errs.Precondition,
}

// call is one stream. Its errors are all classified, or its context's, or those of the caller's own data.
type call struct {
	ctx    context.Context
	client *Client
	stream *wire.Stream
	frames *wire.FrameReader
	// patient lets the agent take any time over the data that it is sent.
	patient bool
	// end may be repeated.
	end     func()
	unwatch func() bool
}

// begin sends a request and reads its reply. Unless it fails, the caller must end the call.
func (c *Client) begin(ctx context.Context, request wire.Request) (*call, wire.Reply, error) {
	k, err := c.newCall(ctx)
	if err != nil {
		return nil, wire.Reply{}, err
	}
	var reply wire.Reply
	if err = k.explain(wire.WriteMessage(k, wire.KindRequest, request)); err == nil {
		reply, err = k.readReply()
	}
	if err != nil {
		k.end()
		return nil, wire.Reply{}, err
	}
	return k, reply, nil
}

func (c *Client) newCall(ctx context.Context) (*call, error) {
	// The agent would reset one stream too many, which looks like a fault of its own.
	if c.calls.Add(1) > wire.MaxStreams {
		c.calls.Add(-1)
		return nil, errs.New(errs.Exhausted, "the sandbox is serving %d calls, which is all that it can", wire.MaxStreams).
			With("reason", "too_many_calls")
	}
	k := &call{ctx: ctx, client: c}
	opening, cancel := context.WithTimeout(ctx, c.silence)
	defer cancel()
	var err error
	if k.stream, err = c.session.OpenStream(opening); err != nil {
		c.calls.Add(-1)
		return nil, k.explain(err)
	}
	k.frames = wire.NewFrameReader(k)
	k.watch(ctx)
	k.end = sync.OnceFunc(func() {
		k.unwatch()
		_ = k.stream.Reset()
		c.calls.Add(-1)
	})
	return k, nil
}

// watch makes ctx the call's. No other goroutine may be using the call.
func (k *call) watch(ctx context.Context) {
	// Reset rather than close: a closed stream is kept until the agent closes it too.
	k.ctx, k.unwatch = ctx, context.AfterFunc(ctx, func() { _ = k.stream.Reset() })
}

// Read drops an error that comes with data. Once the agent has closed its side, yamux no longer moves the read
// deadline, and reports its passing along with data that arrived in time.
func (k *call) Read(p []byte) (int, error) {
	n, err := k.stream.Read(p)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (k *call) Write(p []byte) (int, error) {
	var deadline time.Time
	if !k.patient {
		deadline = time.Now().Add(k.client.silence)
	}
	_ = k.stream.SetWriteDeadline(deadline)
	return k.stream.Write(p)
}

// readFrame gives a frame whose payload lasts until the next.
func (k *call) readFrame() (wire.Frame, error) {
	if !k.frames.Ready() {
		_ = k.stream.SetReadDeadline(time.Now().Add(k.client.silence))
	}
	frame, err := k.frames.Next()
	return frame, k.explain(err)
}

func (k *call) readReply() (wire.Reply, error) {
	frame, err := k.readFrame()
	if err != nil {
		return wire.Reply{}, err
	}
	return decodeReply(frame)
}

func decodeReply(frame wire.Frame) (wire.Reply, error) {
	var reply struct {
		wire.Reply
		Processes processList `json:"processes"`
	}
	if frame.Kind != wire.KindReply || json.Unmarshal(frame.Payload, &reply) != nil {
		return wire.Reply{}, violation("a frame of kind %d where a reply was due", frame.Kind)
	}
	if reply.Failure == nil {
		reply.Reply.Processes = reply.Processes
		return reply.Reply, nil
	}
	message := PlainText(reply.Failure.Message)
	if class, known := refusals[reply.Failure.Reason]; known {
		return wire.Reply{}, errs.New(class, "%s", message).With("reason", string(reply.Failure.Reason))
	}
	return wire.Reply{}, errs.New(errs.Guest, "the sandbox's agent failed: %s", message)
}

// processList is bounded while it is decoded, as two bytes of JSON can become a whole wire.Process.
type processList []wire.Process

func (l *processList) UnmarshalJSON(data []byte) error {
	in := json.NewDecoder(bytes.NewReader(data))
	if start, err := in.Token(); err != nil || start != nil && start != json.Delim('[') {
		return errors.New("not a list")
	}
	for in.More() {
		if len(*l) == maxReplyProcesses {
			return errors.New("too many processes")
		}
		var p wire.Process
		if err := in.Decode(&p); err != nil {
			return err
		}
		*l = append(*l, p)
	}
	return nil
}

// send sends data that an accepted call waits for, and reads the reply to it. The reply may come first, as a refusal.
// It does not return during a read of data, so the caller must see to it that those end.
func (k *call) send(data io.Reader) error {
	from := &source{data: data}
	return k.sendBy(from, func() error { return wire.SendData(k, from) })
}

// sendBytes is send for data that is at hand.
func (k *call) sendBytes(data []byte) error {
	return k.sendBy(&source{}, func() error {
		if err := wire.WriteData(k, data); err != nil {
			return err
		}
		return wire.WriteFrame(k, wire.Frame{Kind: wire.KindEnd})
	})
}

func (k *call) sendBy(from *source, write func() error) error {
	_ = k.stream.SetReadDeadline(time.Time{})
	sent := make(chan error)
	go func() {
		err := write()
		if err != nil {
			_ = k.stream.CloseWrite() // the agent then refuses the part that it has
		}
		if err != nil || !k.patient {
			_ = k.stream.SetReadDeadline(time.Now().Add(k.client.silence))
		}
		sent <- err
	}()
	frame, err := k.frames.Next()
	err = k.explain(err)
	k.end()
	sendErr := <-sent
	if from.err != nil && k.ctx.Err() == nil {
		return from.err
	}
	if err == nil {
		_, err = decodeReply(frame)
	}
	if err == nil && sendErr != nil {
		return k.explain(errors.New("it confirmed data that it never got"))
	}
	return err
}

// source remembers a failure of the caller's data, which is no fault of the guest.
type source struct {
	data io.Reader
	err  error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.data.Read(p)
	if err != io.EOF {
		s.err = err
	}
	return n, err
}

func (k *call) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case k.ctx.Err() != nil:
		return context.Cause(k.ctx)
	case errors.Is(err, errs.TooLarge):
		return err
	case k.client.Closed():
		return ErrDisconnected
	case os.IsTimeout(err) || errors.Is(err, context.DeadlineExceeded):
		return errs.New(errs.Guest, "the sandbox has not answered for %s: it hangs, or is out of memory", k.client.silence).
			With("reason", "guest_unresponsive")
	}
	return violation("%v", err)
}

// PlainText makes a guest's words safe to show in a terminal.
func PlainText(text string) string {
	var out strings.Builder
	count := 0
	for _, r := range text {
		if count++; count > maxMessageRunes {
			out.WriteString("…")
			break
		}
		if !unicode.IsPrint(r) {
			r = unicode.ReplacementChar
		}
		out.WriteRune(r)
	}
	return out.String()
}
