package control

import (
	"context"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

var errRolledBack = errs.New(errs.Conflict, "the sandbox was rolled back to a snapshot").With("reason", "rolled_back")

// RollbackRequest takes a sandbox's memory and files back, and leaves its settings.
type RollbackRequest struct {
	// Snapshot is an ID, or a label of the sandbox's own.
	Snapshot string
	Restart  bool
}

// Rollback queues one behind a sandbox's other operations. key is as for Create.
func (c *Control) Rollback(ctx context.Context, key, id string, r RollbackRequest) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeManage)
	if err := firstError(err, checkText("snapshot_name", r.Snapshot, maxNameBytes)); err != nil {
		return store.Operation{}, err
	} else if r.Snapshot == "" {
		return store.Operation{}, errs.Field("snapshot_name", "is required: a snapshot's ID or its label")
	}
	return c.operateOn(ctx, who, key, id, store.Rollback, r, func(sandbox store.Sandbox, claim *store.Key) (string, error) {
		snapshot, err := c.snapshotToReturnTo(ctx, who, sandbox, r.Snapshot)
		if err == nil {
			err = checkFit(who.token.Grant, snapshot.Settings)
		}
		if err != nil {
			return "", err
		}
		op := newOperation(sandbox, store.Rollback, store.OperationOptions{By: authorOf(ctx), Restart: r.Restart})
		op.SnapshotID = snapshot.ID
		return op.ID, c.queue(ctx, op, claim)
	})
}

func (c *Control) snapshotToReturnTo(ctx context.Context, who *caller, sandbox store.Sandbox, name string) (store.Snapshot, error) {
	if name == sandbox.FromSnapshot {
		return c.store.Snapshot(ctx, name)
	} else if strings.HasPrefix(name, string(snapshotID)) {
		snapshot, err := c.visibleSnapshot(ctx, who, "snapshot_name", name)
		if err == nil && snapshot.SandboxID != sandbox.ID {
			err = errs.Field("snapshot_name", "%s is of another sandbox: create a sandbox from it instead", name)
		}
		return snapshot, err
	}
	labelled, err := c.store.Snapshots(ctx, sandbox.ProjectID, store.SnapshotFilter{SandboxID: sandbox.ID, Label: name}, 1)
	if len(labelled) == 0 {
		return store.Snapshot{}, firstError(err, errs.New(errs.NotFound, "the sandbox has no snapshot with the label %q", name).With("resource", "snapshot"))
	}
	return labelled[0], nil
}

func (c *Control) rollBack(ctx context.Context, sandbox store.Sandbox, op store.Operation) error {
	if err := c.markAgain(ctx, sandbox, op.SnapshotID); err != nil {
		return err
	}
	if err := c.node.Rollback(ctx, sandbox.ID, op.SnapshotID, specOf(sandbox), sandbox.Policy(), func() {
		c.withEntry(sandbox.ID, func(e *entry) { e.boots++ })
		for _, s := range c.startedIn(sandbox.ID) {
			c.endHolders(s.id, nil, errRolledBack)
			c.closeCommand(ctx, s, nil)
		}
	}); err != nil || !op.Options.Restart {
		return err
	}
	return c.wake(ctx, sandbox, false, false)
}

// markAgain is for the commands that a snapshot brings along, whose values the sandbox may not have.
func (c *Control) markAgain(ctx context.Context, sandbox store.Sandbox, id string) error {
	theirs, err := c.store.SnapshotSettings(ctx, id)
	if err != nil || theirs.Marked == "" || theirs.Marked == sandbox.Marked {
		return err
	}
	settings, err := c.alsoMarking(sandbox.ProjectID, sandbox.Settings, theirs.Marked)
	if err != nil {
		return err
	}
	hide, err := c.unsealMask(sandbox.ProjectID, settings.Marked)
	if err != nil {
		return err
	}
	c.withEntry(sandbox.ID, func(e *entry) { e.mask = hide })
	return c.store.SetSettings(ctx, sandbox.ID, settings)
}
