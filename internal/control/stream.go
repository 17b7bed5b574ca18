package control

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var errSuperseded = errs.New(errs.Conflict, "a newer stream has taken over this command").With("reason", "superseded")

// EventKind says which fields of an Event count.
type EventKind int

// The kinds of event.
const (
	EventStdout       EventKind = iota // Seq, Data
	EventStderr                        // Seq, Data
	EventGap                           // Seq: output goes on after that number, which is not where it was
	EventReconnecting                  // the sandbox is being paused or suspended, or has ended
	EventReconnected
	EventExit // Exit, Egress, Truncated: the last
)

// Event is what happened next to a command.
type Event struct {
	Kind   EventKind
	Seq    uint64
	Data   []byte
	Exit   wire.Exit
	Egress egress.Report
	// Truncated says that this stream skipped output.
	Truncated bool
}

// Stream follows a command across pauses and suspensions. The command is held back while nobody calls Next.
type Stream struct {
	// PID is 0 if the guest has forgotten the command.
	PID uint32
	// EndsAtRest has Next fail once the sandbox is paused or suspended, rather than wait for it to run again.
	EndsAtRest bool

	control          *Control
	ctx              context.Context
	holder           *holder
	release          func()
	sandbox, command string
	// unrecorded says that the command's record, if it has one, is another sandbox's.
	unrecorded bool

	output    *guest.Output // nil while reconnecting
	redaction *redaction    // nil unless there are marked values
	queued    []Event
	seq       uint64
	truncated bool
	exit      *wire.Exit
	// began and ended are by the host's clock. ended is zero until a stream has seen the exit.
	began, ended time.Time
}

// OpenStream starts a command if this is its first stream, and follows its output after afterSeq. It ends any earlier
// stream, whose client may be gone without a word and would hold the command back. A command that is started by a stream
// without input has none. The command is one that AuthorizeSession or CreateCommand gave.
func (c *Control) OpenStream(ctx context.Context, command store.Command, afterSeq uint64, withInput bool) (*Stream, error) {
	by := &starter{withInput: withInput, follows: true}
	defer by.close()
	return c.openStream(ctx, command, afterSeq, by)
}

func (c *Control) openStream(ctx context.Context, command store.Command, afterSeq uint64, by *starter) (_ *Stream, err error) {
	if command.Traits.Port != 0 {
		return nil, errs.New(errs.Invalid, "a port's session has no stream: use its attach.url")
	}
	ctx, leave, err := c.visitSession(ctx, command)
	if err != nil {
		return nil, err
	}
	s := c.newStream(ctx, command.SandboxID, command.ID, afterSeq)
	context.AfterFunc(s.ctx, leave)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if command, err = c.startOnce(s.ctx, command.ID, by); err != nil {
		return nil, err
	}
	hide, err := c.unsealMask(command.ProjectID, command.Marked)
	if err != nil {
		return nil, err
	}
	s.redact(hide, command.Traits.Terminal)
	if s.began = command.Progress.StartedAt; command.State == store.CommandClosed {
		s.ended = command.UpdatedAt
	}
	err = s.begin(by, wakeForCommand)
	if exit := command.Progress.Exit; exit != nil && errors.Is(err, errForgotten) {
		s.queued = []Event{{Kind: EventGap, Seq: afterSeq + 1}, s.exited(*exit, true)}
	} else if err != nil {
		return nil, err
	}
	c.endHolders(s.command, s.holder, errSuperseded)
	return s, nil
}

func (c *Control) newStream(ctx context.Context, sandbox, command string, afterSeq uint64) *Stream {
	ctx, holder, letGo := c.hold(ctx, command)
	endUse := c.useForCommand(sandbox)
	return &Stream{
		control: c, ctx: ctx, holder: holder, sandbox: sandbox, command: command, seq: afterSeq,
		release: func() { letGo(); endUse() },
	}
}

// redact comes before the first attach.
func (s *Stream) redact(hide *mask.Mask, terminal bool) {
	if hide != nil {
		s.redaction, s.seq = newRedaction(hide, terminal, s.seq), 0
	}
}

var errForgotten = errs.New(errs.NotFound, "the sandbox no longer has this command: it ended over 15 minutes ago, "+
	"or the sandbox or the server was restarted under it").With("reason", "session_ended")

// begin takes the output that came with the start, or else asks for it.
func (s *Stream) begin(by *starter, policy ifAsleep) error {
	if by.output == nil || s.seq != 0 {
		return s.attach(policy)
	}
	s.output, s.PID, by.output = by.output, by.output.PID, nil
	s.output.EndWith(s.ctx)
	return nil
}

func (s *Stream) attach(policy ifAsleep) error {
	return s.control.persist(s.ctx, s.sandbox, policy, func(agent *guest.Client) (err error) {
		if s.output, err = agent.Attach(s.ctx, s.command, s.seq); err == nil {
			s.PID = s.output.PID
		} else if errors.Is(err, errs.NotFound) {
			return errForgotten
		}
		return err
	})
}

// Next waits for the next event, whose Data lasts until the next call. After an error or EventExit there is none.
func (s *Stream) Next() (Event, error) {
	for len(s.queued) == 0 {
		event, err := s.read()
		if err != nil || s.redaction == nil {
			return event, err
		}
		s.queued = s.redaction.apply(event)
	}
	event := s.queued[0]
	s.queued = s.queued[1:]
	return event, nil
}

// Ready reports whether Next has output to give without waiting.
func (s *Stream) Ready() bool { return s.redaction == nil && s.output != nil && s.output.Ready() }

func (s *Stream) read() (Event, error) {
	if s.output == nil {
		return Event{Kind: EventReconnected}, s.reattach()
	}
	event, err := s.output.Next()
	switch {
	case errors.Is(err, guest.ErrDisconnected):
		s.output.Close()
		s.output = nil
		return Event{Kind: EventReconnecting}, nil
	case err != nil:
		return Event{}, err
	case event.Exit != nil:
		s.exit = event.Exit
		s.control.recordExit(s.sandbox, s.command, s.exit)
		return s.exited(*event.Exit, s.truncated), nil
	}
	kind := EventStdout
	if event.Gap {
		// A number beyond the output leads back to the start of what is kept, which may be all.
		kind, s.truncated = EventGap, s.truncated || event.Seq > 0
	} else if event.Stderr {
		kind = EventStderr
	}
	s.seq = event.Seq
	return Event{Kind: kind, Seq: event.Seq, Data: event.Data}, nil
}

func (s *Stream) exited(exit wire.Exit, truncated bool) Event {
	return Event{Kind: EventExit, Exit: exit, Egress: s.control.egressDuring(s.sandbox, s.began, cmp.Or(s.ended, time.Now())), Truncated: truncated}
}

func (s *Stream) reattach() error {
	policy := keepWaiting
	if s.EndsAtRest {
		policy = refuse
	}
	err := s.attach(policy)
	if errors.Is(err, errs.NotFound) && errs.From(err).Detail("resource") == "sandbox" {
		return notRunning(s.sandbox, store.Condition{State: store.Deleting})
	}
	return err
}

// Close stops following. The command runs on.
func (s *Stream) Close() {
	if s.output != nil {
		s.output.Close()
	}
	s.release()
	if s.exit == nil || s.unrecorded {
		return
	}
	s.control.recordClosed(s.ctx, s.command, store.Progress{Exit: s.exit, StartedAt: s.began})
}
