package control

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// These calls need no stream of the command's, and work on those that a copy has from its source too.

// ProcessByPID describes the latest command whose process had that number.
func (c *Control) ProcessByPID(ctx context.Context, sandbox string, pid uint32) (process wire.Process, err error) {
	if _, _, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox); err != nil {
		return process, err
	}
	err = c.withGuest(ctx, sandbox, func(agent *guest.Client) error {
		if process, err = agent.ProcessByPID(ctx, pid); err != nil {
			return err
		}
		return c.redactProcess(ctx, sandbox, &process)
	})
	return process, err
}

// Input gives a command input, and returns once the guest has it. With last, that is the end of it.
func (c *Control) Input(ctx context.Context, sandbox, id string, data []byte, last bool) error {
	if _, err := c.permitOnProcess(ctx, sandbox, id); err != nil {
		return err
	}
	defer c.use(sandbox)()
	return inPieces(rand.Text(), data, last, func(piece wire.Input, part []byte) error {
		return c.persist(ctx, sandbox, wakeOrRefuse, func(agent *guest.Client) error { return agent.Input(ctx, id, piece, part) })
	})
}

// Resize changes a command's terminal.
func (c *Control) Resize(ctx context.Context, sandbox, id string, size TerminalSize) error {
	if err := firstError(c.Permit(ctx, apiv1.ScopeExec), size.check("size")); err != nil {
		return err
	}
	return c.withProcess(ctx, sandbox, id, func(agent *guest.Client) error { return agent.Resize(ctx, id, size.onWire()) })
}

// Join follows a command's output from now on, beside any other stream.
func (c *Control) Join(ctx context.Context, sandbox, id string) (*Stream, error) {
	process, err := c.Process(ctx, sandbox, id)
	if err != nil {
		return nil, err
	}
	_, record, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox)
	if err != nil {
		return nil, err
	}
	command, err := c.store.Command(ctx, id)
	if err != nil && !errors.Is(err, errs.NotFound) {
		return nil, err
	}
	own, marked := err == nil && command.SandboxID == sandbox, record.Marked
	if own {
		marked = command.Marked
	}
	hide, err := c.unsealMask(record.ProjectID, marked)
	if err != nil {
		return nil, err
	}
	s := c.newStream(ctx, sandbox, id, process.LastSeq)
	s.began, s.unrecorded = command.Progress.StartedAt, !own
	s.redact(hide, process.Terminal)
	if err := s.attach(wakeForCommand); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}
