package control

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// These calls are for onlookers. They wake no sandbox, keep none from being idle, and take no stream from its client.

const (
	maxRecentCommands = 100
	maxTailBytes      = 64 << 10
)

// RecentCommand is one that the guest still knows.
type RecentCommand struct {
	wire.Process
	CreatedAt time.Time
}

// RecentCommands lists the latest, newest first.
func (c *Control) RecentCommands(ctx context.Context, id string) (recent []RecentCommand, err error) {
	_, sandbox, err := c.permitOn(ctx, apiv1.ScopeExec, id)
	if err != nil {
		return nil, err
	}
	var latest []wire.Process
	if err := c.persist(ctx, id, refuse, func(agent *guest.Client) (err error) {
		latest, err = agent.History(ctx, maxRecentCommands)
		return err
	}); err != nil {
		return nil, err
	}
	for _, p := range latest {
		command, hide, err := c.ownCommand(ctx, sandbox, p.ID)
		if errors.Is(err, errs.NotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		all := append(c.masksIn(id), hide)
		p.Argv, p.Dir, p.Env = all.texts(p.Argv), all.text(p.Dir), nil
		recent = append(recent, RecentCommand{p, command.CreatedAt})
	}
	return recent, nil
}

// ownCommand does not find one that a copy has from its source, since the values that it must hide are not the copy's to know.
func (c *Control) ownCommand(ctx context.Context, sandbox store.Sandbox, id string) (store.Command, *mask.Mask, error) {
	command, err := store.Command{}, store.Missing("process", id)
	if checkSessionID("", id) == nil {
		command, err = c.store.Command(ctx, id)
	}
	switch {
	case errors.Is(err, errs.NotFound) && sandbox.Lifetime.Ephemeral && sandbox.FromSnapshot == "":
		// Those of a run or a build have no record, and hide the sandbox's values.
		command = store.Command{CreatedAt: sandbox.CreatedAt, Marked: sandbox.Marked}
	case errors.Is(err, errs.NotFound), err == nil && command.SandboxID != sandbox.ID:
		return command, nil, store.Missing("process", id)
	case err != nil:
		return command, nil, err
	}
	hide, err := c.unsealMask(sandbox.ProjectID, command.Marked)
	return command, hide, err
}

// CommandOutput returns the end of what one of the recent commands has printed.
func (c *Control) CommandOutput(ctx context.Context, id, commandID string) (tail guest.Tail, err error) {
	sandbox, err := c.permitOnProcess(ctx, id, commandID)
	if err != nil {
		return tail, err
	}
	_, hide, err := c.ownCommand(ctx, sandbox, commandID)
	if err != nil {
		return tail, err
	}
	err = c.persist(ctx, id, refuse, func(agent *guest.Client) (err error) {
		tail, err = agent.Tail(ctx, commandID, maxTailBytes)
		return err
	})
	if hide != nil {
		tail.Pieces = redactTail(hide, tail)
	}
	return tail, err
}

// redactTail leaves out the last bytes of a command that goes on, if they could start a value.
func redactTail(hide *mask.Mask, tail guest.Tail) (pieces []guest.Event) {
	filters := map[bool]*mask.Filter{false: hide.Filter(0), true: hide.Filter(0)}
	if tail.Skipped {
		filters[false].Gap()
		filters[true].Gap()
	}
	for _, piece := range tail.Pieces {
		pieces = append(pieces, guest.Event{Stderr: piece.Stderr, Data: filters[piece.Stderr].Push(piece.Data)})
	}
	if tail.Ended {
		pieces = append(pieces, guest.Event{Data: filters[false].End()}, guest.Event{Stderr: true, Data: filters[true].End()})
	}
	return slices.DeleteFunc(pieces, func(piece guest.Event) bool { return len(piece.Data) == 0 })
}
