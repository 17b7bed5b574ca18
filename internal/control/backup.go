package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/keyed"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// ErrNoBackup is a cluster's answer.
var ErrNoBackup = errs.New(errs.Precondition, "a server with a bucket makes no backups: copy the database, the bucket and the keys, as docs/cluster.md says")

// Backup says what a stage holds.
type Backup struct {
	// TakenAt is the moment of the records.
	TakenAt                       time.Time
	Sandboxes, Snapshots, Volumes int
	// Live are the sandboxes that were in memory. Their copies are suspended.
	Live []string
	// Missing are those whose files could not be copied, and why.
	Missing map[string]string
}

// backupRun is a backup under way. It takes the records as of one moment, and each sandbox and volume before any operation that
// those records lack can change it. A server that starts on the result thus finds what a crash could have left it.
type backupRun struct {
	stage datadir.Dir
	// running ends at the first failure, and before the stage is let go of.
	running context.Context
	fail    context.CancelCauseFunc

	// open is locked until the moment has passed, and again to end the run. It is read-locked by whoever adds to the stage.
	open sync.RWMutex
	// copying is locked by a volume's ID.
	copying keyed.Mutex
	volumes map[string]store.Volume

	mu     sync.Mutex
	owed   map[string]bool // the sandboxes that are yet to be copied
	result Backup
}

// BackUp fills an empty stage with a consistent copy of the data folder, but for its caches. Each sandbox in memory pauses meanwhile, in turn.
func (c *Control) BackUp(ctx context.Context, stage datadir.Dir) (_ Backup, err error) {
	if _, err := permit(ctx, apiv1.ScopeAdmin); err != nil {
		return Backup{}, err
	} else if c.local == nil {
		return Backup{}, ErrNoBackup
	}
	defer func() { c.record(ctx, "", "backup.create", err, nil) }()
	serving, release := endingWith(ctx, c.serving)
	defer release()
	running, fail := context.WithCancelCause(serving)
	defer fail(nil)
	defer c.holdTemplates()()
	_ = c.options.Audit.Flush(running) // as in Audit
	b := &backupRun{stage: stage, running: running, fail: fail, volumes: map[string]store.Volume{}, owed: map[string]bool{}}
	b.result.Missing = map[string]string{}
	err = cmp.Or(c.fillStage(running, b), context.Cause(running))
	fail(nil)
	c.backup.CompareAndSwap(b, nil)
	b.open.Lock()
	defer b.open.Unlock()
	return b.result, err
}

func (c *Control) fillStage(ctx context.Context, b *backupRun) error {
	inventory, err := c.backUpRecords(ctx, b)
	for _, id := range inventory.Sandboxes {
		if err == nil {
			err = c.awaitSandboxCopy(ctx, b, id)
		}
	}
	for _, id := range inventory.Volumes {
		if err = cmp.Or(err, context.Cause(ctx)); err == nil {
			err = c.backUpVolume(ctx, b, id)
		}
	}
	if err != nil {
		return err
	}
	return cmp.Or(b.amendRecords(ctx), c.backUpJobs(b.stage), c.local.BackUpRest(b.stage))
}

// amendRecords keeps a restored server from calling a sandbox running, even until it has looked at that, and from reusing events' numbers.
func (b *backupRun) amendRecords(ctx context.Context) error {
	conditions := map[string]store.Condition{}
	b.mu.Lock()
	for _, id := range b.result.Live {
		conditions[id] = store.Condition{State: store.Suspended}
	}
	for id, why := range b.result.Missing {
		conditions[id] = store.Condition{State: store.Failed, Reason: string(runtime.CauseFilesLost), Message: "the backup lacked its files: " + why}
	}
	b.mu.Unlock()
	records, err := store.Open(ctx, b.stage.Database())
	if err != nil {
		return err
	}
	for id, condition := range conditions {
		sandbox, readErr := records.Sandbox(ctx, id)
		// A paused one keeps its reason, by which it may wake on use.
		if condition.State == store.Suspended && sandbox.State == store.Paused {
			condition.Reason, condition.Message = sandbox.Reason, sandbox.Message
		}
		if err = cmp.Or(err, readErr); err == nil && (sandbox.State == store.Running || atRest(sandbox)) {
			err = records.SetCondition(ctx, id, condition)
		}
	}
	return errors.Join(err, records.SkipSequences(ctx), records.Close())
}

// backUpRecords also takes the snapshots, which is quick, and keeps them from being collected until then.
func (c *Control) backUpRecords(ctx context.Context, b *backupRun) (inventory store.Inventory, err error) {
	c.snapshots.collecting.Lock()
	defer c.snapshots.collecting.Unlock()
	b.open.Lock()
	begin := sync.OnceFunc(b.open.Unlock)
	defer begin()
	if !c.backup.CompareAndSwap(nil, b) {
		return inventory, errs.New(errs.Conflict, "another backup is under way")
	}
	err = c.store.CopyTo(ctx, b.stage.Database(), func(found store.Inventory) {
		defer begin()
		inventory, b.result.TakenAt = found, store.Now()
		b.result.Sandboxes, b.result.Snapshots, b.result.Volumes = len(found.Sandboxes), len(found.Snapshots), len(found.Volumes)
		for _, id := range found.Sandboxes {
			b.owed[id] = true
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, id := range found.Volumes {
			b.volumes[id] = c.volumes.shares[id]
		}
	})
	for _, id := range inventory.Snapshots {
		if err == nil {
			err = c.local.BackUpSnapshot(id, b.stage)
		}
	}
	return inventory, err
}

func (b *backupRun) owes(sandbox string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.owed[sandbox]
}

// awaitSandboxCopy also ends if the sandbox does, which it can only by an operation that the backup's records have.
func (c *Control) awaitSandboxCopy(ctx context.Context, b *backupRun, id string) error {
	for c.kick(id); ; {
		changed, _, err := c.watch(id)
		if err != nil || changed == nil || !b.owes(id) {
			return cmp.Or(err, context.Cause(ctx))
		} else if err := await(ctx, changed); err != nil {
			return err
		}
	}
}

// contribute adds to the backup that is under way, if any. A failure is the backup's, and not the caller's.
func (c *Control) contribute(add func(*backupRun) error) {
	b := c.backup.Load()
	if b == nil {
		return
	}
	b.open.RLock()
	defer b.open.RUnlock()
	if b.running.Err() != nil {
		return
	} else if err := add(b); err != nil {
		b.fail(err)
	}
}

// backUpSandbox is for its worker, before that changes anything.
func (c *Control) backUpSandbox(ctx context.Context, sandbox store.Sandbox) {
	c.contribute(func(b *backupRun) error {
		if b.owes(sandbox.ID) {
			return c.copyOwedSandbox(ctx, b, sandbox)
		}
		// A newer sandbox may be about to write to an older volume.
		for _, mount := range sandbox.Volumes {
			if err := c.backUpVolume(ctx, b, mount.ID); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Control) copyOwedSandbox(ctx context.Context, b *backupRun, sandbox store.Sandbox) (err error) {
	var copied node.SandboxCopy
	// A server deletes an ephemeral one as it starts.
	if !sandbox.Lifetime.Ephemeral || len(sandbox.Volumes) > 0 {
		copied, err = c.local.BackUpSandbox(ctx, sandbox.ID, specOf(sandbox), b.stage)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		return fmt.Errorf("copy %s: %w", sandbox.ID, err)
	}
	switch delete(b.owed, sandbox.ID); {
	case sandbox.Lifetime.Ephemeral:
	case copied.Failure != nil:
		b.result.Missing[sandbox.ID] = copied.Failure.Error()
	case copied.Live:
		b.result.Live = append(b.result.Live, sandbox.ID)
	}
	return nil
}

// backUpVolume is for one whose writer, if it has had one since the records' moment, has been copied with it or has ended.
func (c *Control) backUpVolume(ctx context.Context, b *backupRun, id string) error {
	volume, recorded := b.volumes[id]
	if !recorded {
		return nil
	}
	unlock, err := b.copying.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	return c.local.BackUpVolume(ctx, id, volume.Runtime, b.stage)
}

// backUpJobs takes the records and logs of builds, and not their cache.
func (c *Control) backUpJobs(stage datadir.Dir) error {
	c.builds.jobs.mu.Lock()
	defer c.builds.jobs.mu.Unlock()
	projects := []string{store.DefaultProject}
	entries, _ := os.ReadDir(c.node.BuildFolder()) // there is none before the first build
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != store.DefaultProject {
			projects = append(projects, entry.Name())
		}
	}
	for _, project := range projects {
		if err := fsutil.ShareTree(filepath.Join(c.node.BuildFolder(), jobFolder(project)), filepath.Join(stage.Builds(), jobFolder(project))); err != nil {
			return err
		}
	}
	return nil
}
