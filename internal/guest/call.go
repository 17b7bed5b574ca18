package guest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const maxMessageRunes = 1000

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
}

// call is one stream. Its errors are all classified, or its context's.
type call struct {
	ctx     context.Context
	client  *Client
	stream  *wire.Stream
	unwatch func() bool
}

// begin sends a request and reads its reply. Unless it fails, the caller must end the call.
func (c *Client) begin(ctx context.Context, request wire.Request) (*call, wire.Reply, error) {
	k := &call{ctx: ctx, client: c}
	opening, cancel := context.WithTimeout(ctx, c.silence)
	defer cancel()
	var err error
	if k.stream, err = c.session.OpenStream(opening); err != nil {
		return nil, wire.Reply{}, k.explain(err)
	}
	k.unwatch = context.AfterFunc(ctx, func() { _ = k.stream.Reset() })
	_ = k.stream.SetWriteDeadline(time.Now().Add(c.silence))
	var reply wire.Reply
	if err = k.explain(wire.WriteMessage(k.stream, wire.KindRequest, request)); err == nil {
		reply, err = k.readReply()
	}
	if err != nil {
		k.end()
		return nil, wire.Reply{}, err
	}
	return k, reply, nil
}

// end resets rather than closes: a closed stream is kept until the agent closes it too.
func (k *call) end() {
	k.unwatch()
	_ = k.stream.Reset()
}

func (k *call) readFrame() (wire.Frame, error) {
	_ = k.stream.SetReadDeadline(time.Now().Add(k.client.silence))
	frame, err := wire.ReadFrame(k.stream)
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
	var reply wire.Reply
	if frame.Kind != wire.KindReply || json.Unmarshal(frame.Payload, &reply) != nil {
		return wire.Reply{}, violation("a frame of kind %d where a reply was due", frame.Kind)
	}
	if reply.Failure == nil {
		return reply, nil
	}
	message := plainText(reply.Failure.Message)
	if class, known := refusals[reply.Failure.Reason]; known {
		return wire.Reply{}, errs.New(class, "%s", message).With("reason", string(reply.Failure.Reason))
	}
	return wire.Reply{}, errs.New(errs.Guest, "the sandbox's agent failed: %s", message)
}

// send sends data that an accepted call waits for, and reads the reply to it. The reply may come first, as a refusal.
func (k *call) send(data io.Reader) error {
	_ = k.stream.SetWriteDeadline(time.Time{})
	_ = k.stream.SetReadDeadline(time.Time{})
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if wire.SendData(k.stream, data) == nil {
			_ = k.stream.SetReadDeadline(time.Now().Add(k.client.silence))
		} else {
			_ = k.stream.CloseWrite() // the agent then refuses the part that it has
		}
	}()
	frame, err := wire.ReadFrame(k.stream)
	err = k.explain(err)
	k.end()
	<-sent
	if err == nil {
		_, err = decodeReply(frame)
	}
	return err
}

func (k *call) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case k.ctx.Err() != nil:
		return context.Cause(k.ctx)
	case k.client.Closed():
		return ErrDisconnected
	case os.IsTimeout(err) || errors.Is(err, context.DeadlineExceeded):
		return errs.New(errs.Guest, "the sandbox has not answered for %s: it hangs, or is out of memory", k.client.silence).
			With("reason", "guest_unresponsive")
	}
	return violation("%v", err)
}

// plainText makes a guest's words safe to show in a terminal.
func plainText(text string) string {
	var out strings.Builder
	for i, r := range []rune(text) {
		if i == maxMessageRunes {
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
