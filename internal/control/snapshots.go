package control

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// Snapshot is a record, and what the host has of it.
type Snapshot struct {
	store.Snapshot
	node.SnapshotFacts
}

// SnapshotRequest asks for one.
type SnapshotRequest struct {
	Label             string
	DeleteWithSandbox bool
	// OnlyFiles has new sandboxes boot from it, without its processes.
	OnlyFiles bool `json:",omitempty"`
}

// CreateSnapshot queues one behind a sandbox's other operations. key is as for Create.
func (c *Control) CreateSnapshot(ctx context.Context, key, id string, r SnapshotRequest) (store.Operation, error) {
	who, err := permit(ctx, apiv1.ScopeManage)
	if err := firstError(err, checkText("label", r.Label, maxNameBytes), checkUTF8("label", r.Label)); err != nil {
		return store.Operation{}, err
	} else if strings.HasPrefix(r.Label, string(snapshotID)) {
		return store.Operation{}, errs.Field("label", "must not start with %s, as an ID does", snapshotID)
	}
	return c.operateOn(ctx, who, key, id, store.Checkpoint, r, func(sandbox store.Sandbox, claim *store.Key) (string, error) {
		snapshot, op := newSnapshot(sandbox, store.Checkpoint, authorOf(ctx))
		snapshot.Label, op.Options.DiscardMemory, op.Options.DeleteWithSandbox = r.Label, r.OnlyFiles, r.DeleteWithSandbox
		if err := c.shareWithin(who.project.Quota, snapshot); err != nil {
			return "", err
		}
		if err := c.store.AddSnapshot(ctx, snapshot, op, nil, claim); err != nil {
			c.unshare(snapshot.ID)
			return "", err
		}
		c.kick(id)
		return op.ID, nil
	})
}

func newSnapshot(of store.Sandbox, action store.Action, by store.Author) (store.Snapshot, store.Operation) {
	op := newOperation(of, action, store.OperationOptions{By: by})
	op.SnapshotID = snapshotID.new()
	return store.Snapshot{ID: op.SnapshotID, ProjectID: of.ProjectID, SandboxID: of.ID, Settings: of.Settings, CreatedAt: op.CreatedAt}, op
}

// takeSnapshot performs a checkpoint or a fork.
func (c *Control) takeSnapshot(ctx context.Context, sandbox store.Sandbox, op store.Operation) error {
	if _, err := c.store.Snapshot(ctx, op.SnapshotID); err == nil {
		return nil // a server that died had all but ended the operation
	}
	options := node.SnapshotOptions{Brief: op.Action == store.Fork, RunOn: sandbox.State == store.Running}
	if err := c.node.Snapshot(ctx, sandbox.ID, op.SnapshotID, sandbox.Runtime, options); err != nil {
		return err
	}
	// Afterwards, since a command is recorded before it starts.
	settings, err := c.settingsToCopy(ctx, sandbox)
	if err != nil || options.Brief && settings.Marked == sandbox.Marked {
		return err
	}
	settings.OnlyFiles, settings.Lifetime.WithSandbox = op.Options.DiscardMemory, op.Options.DeleteWithSandbox
	return c.store.FinishSnapshot(ctx, op.SnapshotID, settings, !options.Brief)
}

// Snapshot describes one.
func (c *Control) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	who, err := permit(ctx, apiv1.ScopeRead)
	if err != nil {
		return Snapshot{}, err
	}
	record, err := c.visibleSnapshot(ctx, who, "snapshot_id", id)
	if err != nil {
		return Snapshot{}, err
	}
	return c.describeSnapshot(record), nil
}

// Snapshots lists those that match, newest first. The filter's sandbox may be gone.
func (c *Control) Snapshots(ctx context.Context, filter store.SnapshotFilter, limit int) (page []Snapshot, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeRead)
	sandbox := filter.SandboxID
	if err == nil && sandbox != "" {
		err = who.mayName(sandbox)
	}
	if err != nil {
		return nil, false, err
	}
	filter.SandboxID = cmp.Or(sandbox, who.token.Grant.SandboxID)
	records, err := c.store.Snapshots(ctx, who.project.ID, filter, limit+1)
	if err == nil && len(records) == 0 && sandbox != "" && filter.BeforeID == "" {
		_, err = c.visible(ctx, who, sandbox)
	}
	for _, record := range records {
		page = append(page, c.describeSnapshot(record))
	}
	return firstOf(page, limit, err)
}

// RemoveSnapshot deletes one. Its files last until the creates and rollbacks that were accepted have used them.
func (c *Control) RemoveSnapshot(ctx context.Context, id string) (Snapshot, error) {
	_, record, err := c.permitOnSnapshot(ctx, apiv1.ScopeManage, id)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot := c.describeSnapshot(record)
	if err := c.store.DropSnapshot(ctx, id, snapshotDeleted(record, causeRequest)); err != nil {
		return Snapshot{}, err
	}
	c.record(ctx, record.SandboxID, "snapshot.remove", nil, details{"snapshot": id})
	c.collectSnapshots()
	return snapshot, nil
}

// dropSnapshotsWith is for a sandbox that is being deleted.
func (c *Control) dropSnapshotsWith(ctx context.Context, sandbox store.Sandbox) error {
	for filter := (store.SnapshotFilter{SandboxID: sandbox.ID}); ; {
		page, err := c.store.Snapshots(ctx, sandbox.ProjectID, filter, loadBatch)
		for _, snapshot := range page {
			if filter.BeforeID = snapshot.ID; !snapshot.Lifetime.WithSandbox {
				continue
			}
			if err := c.store.DropSnapshot(ctx, snapshot.ID, snapshotDeleted(snapshot, causeSandboxDeleted)); err != nil && !errors.Is(err, errs.NotFound) {
				return err
			}
			c.options.Audit.Add(c.compose(sandbox.ProjectID, sandbox.ID, store.Author{}, "snapshot.remove", nil, details{"snapshot": snapshot.ID}))
		}
		if err != nil || len(page) < loadBatch {
			return err
		}
	}
}

// CompressSnapshot makes one smaller on disk, until it is next used.
func (c *Control) CompressSnapshot(ctx context.Context, id string) (Snapshot, error) {
	_, record, err := c.permitOnSnapshot(ctx, apiv1.ScopeManage, id)
	if err != nil {
		return Snapshot{}, err
	}
	ctx, release := endingWith(ctx, c.serving)
	defer release()
	err = c.node.CompressSnapshot(ctx, id)
	c.record(ctx, record.SandboxID, "snapshot.compress", err, details{"snapshot": id})
	return c.describeSnapshot(record), err
}

func (c *Control) describeSnapshot(record store.Snapshot) Snapshot {
	return Snapshot{record, c.node.DescribeSnapshot(record.ID)}
}

func (c *Control) visibleSnapshot(ctx context.Context, who *caller, field, id string) (store.Snapshot, error) {
	if err := snapshotID.check(field, id); err != nil {
		return store.Snapshot{}, err
	}
	record, err := c.store.Snapshot(ctx, id)
	if err == nil && !who.sees(record.ProjectID, record.SandboxID) {
		return store.Snapshot{}, hidden("snapshot", id)
	}
	return record, err
}

// usableSnapshot refuses one of a sandbox that the caller could not have used.
func (c *Control) usableSnapshot(ctx context.Context, who *caller, field, id string) (store.Snapshot, error) {
	record, err := c.visibleSnapshot(ctx, who, field, id)
	if err != nil {
		return record, err
	}
	return record, checkFit(who.token.Grant, record.Settings)
}

func (c *Control) permitOnSnapshot(ctx context.Context, scope apiv1.Scope, id string) (who *caller, record store.Snapshot, err error) {
	if who, err = permit(ctx, scope); err == nil {
		record, err = c.usableSnapshot(ctx, who, "snapshot_id", id)
	}
	return who, record, err
}
