package guest

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// maxSeq keeps sequence numbers exact in JavaScript.
	maxSeq = 1<<53 - 1

	// Heartbeats never reach the caller, so nothing else would slow a flood of them. The allowance is generous because
	// a guest's clock can jump or run fast.
	heartbeatBurst       = 100
	minHeartbeatInterval = wire.HeartbeatInterval / 50
)

// Output is a command's output, from some point on.
type Output struct {
	// PID is the command's process in the guest.
	PID uint32

	call    *call
	seq     uint64
	started bool

	attachedAt time.Time
	heartbeats int64
}

// Event is what a command did next. Exactly one of Data, Gap and Exit is set.
type Event struct {
	// Seq numbers the pieces of Data. At a Gap it is the number before the next.
	Seq    uint64
	Data   []byte
	Stderr bool
	// Gap says that the agent no longer has, or never had, the output that was asked for.
	Gap bool
	// Exit is the last event.
	Exit *wire.Exit
}

// Attach follows a command's output after afterSeq. The command is held back while the caller does not read.
func (c *Client) Attach(ctx context.Context, id string, afterSeq uint64) (*Output, error) {
	k, reply, err := c.begin(ctx, wire.Request{Op: wire.OpAttach, ProcessID: id, AfterSeq: afterSeq})
	if err != nil {
		return nil, err
	}
	return newOutput(k, reply, id, afterSeq)
}

// StartAndAttach is Start, and Attach from the beginning in the same round trip. The output outlasts ctx. It is nil if the
// command has started and must be attached to apart, as with an agent of an earlier release.
func (c *Client) StartAndAttach(ctx context.Context, command wire.Command) (*Output, error) {
	k, reply, err := c.begin(ctx, wire.Request{Op: wire.OpStart, Command: &command, Attach: true})
	if err != nil {
		return nil, err
	} else if !reply.Attached || !k.unwatch() {
		k.end()
		return nil, nil
	}
	k.watch(context.WithoutCancel(ctx))
	return newOutput(k, reply, command.ID, 0)
}

// EndWith gives what StartAndAttach returned a context.
func (o *Output) EndWith(ctx context.Context) { o.call.watch(ctx) }

func newOutput(k *call, reply wire.Reply, id string, afterSeq uint64) (*Output, error) {
	process, err := onlyProcess(reply, id)
	if err != nil {
		k.end()
		return nil, err
	}
	k.frames.ReadsAhead = true
	return &Output{PID: process.PID, call: k, seq: afterSeq, attachedAt: time.Now()}, nil
}

// Ready reports whether the next event has arrived, and is output.
func (o *Output) Ready() bool {
	return o.call.frames.Ready() && (o.call.frames.NextKind() == wire.KindStdout || o.call.frames.NextKind() == wire.KindStderr)
}

// Next waits for the next event, whose Data lasts until the next call.
func (o *Output) Next() (Event, error) {
	for {
		frame, err := o.call.readFrame()
		if err != nil {
			return Event{}, err
		}
		first := !o.started
		o.started = true
		isOutput := frame.Kind == wire.KindStdout || frame.Kind == wire.KindStderr
		switch {
		case frame.Kind == wire.KindHeartbeat:
			if o.heartbeats++; o.heartbeats > heartbeatBurst+int64(time.Since(o.attachedAt)/minHeartbeatInterval) {
				return Event{}, violation("a flood of heartbeats")
			}
		case frame.Kind == wire.KindGap && first && frame.Seq < maxSeq:
			o.seq = frame.Seq
			return Event{Seq: frame.Seq, Gap: true}, nil
		case isOutput && o.seq < maxSeq && frame.Seq == o.seq+1 && len(frame.Payload) > 0:
			o.seq++
			return Event{Seq: frame.Seq, Data: frame.Payload, Stderr: frame.Kind == wire.KindStderr}, nil
		case frame.Kind == wire.KindExit:
			var exit *wire.Exit
			if json.Unmarshal(frame.Payload, &exit) != nil || exit == nil {
				return Event{}, violation("an exit that cannot be read")
			}
			if err := checkExit(exit); err != nil {
				return Event{}, err
			}
			return Event{Seq: o.seq, Exit: exit}, nil
		default:
			return Event{}, violation("a frame of kind %d and number %d after number %d", frame.Kind, frame.Seq, o.seq)
		}
	}
}

// Close stops following.
func (o *Output) Close() { o.call.end() }

// Drain follows a command from its start to its exit, and passes its output to write.
func (c *Client) Drain(ctx context.Context, id string, write func(Event)) (wire.Exit, error) {
	output, err := c.Attach(ctx, id, 0)
	if err != nil {
		return wire.Exit{}, err
	}
	defer output.Close()
	for {
		event, err := output.Next()
		if err != nil {
			return wire.Exit{}, err
		} else if event.Exit != nil {
			return *event.Exit, nil
		}
		event.Data = bytes.Clone(event.Data)
		write(event)
	}
}
