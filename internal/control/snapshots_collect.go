package control

import (
	"context"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/store"
)

// snapshotState is what Control keeps in memory about snapshots.
type snapshotState struct {
	// shares, by ID, are guarded by Control.mu. A fork's snapshot has none, since its copies have.
	shares map[string]snapshotShare
	// due says that an operation has let go of a snapshot.
	due        chan struct{}
	collecting sync.Mutex
}

// snapshotShare is what a snapshot holds of its project's quota, and of the templates.
type snapshotShare struct {
	project, templateDigest string
	diskMiB                 int
}

func shareOf(s store.Snapshot) snapshotShare {
	return snapshotShare{s.ProjectID, s.TemplateDigest, s.Size.DiskMiB}
}

func (c *Control) adoptSnapshots(ctx context.Context, project string) error {
	return c.store.EachSnapshot(ctx, project, func(snapshot store.Snapshot) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.snapshots.shares[snapshot.ID] = shareOf(snapshot)
		return nil
	})
}

// shareWithin counts and adds under one lock, as trackWithin does.
func (c *Control) shareWithin(quota store.Quota, snapshot store.Snapshot) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	needs := ProjectUsage{Snapshots: 1}
	needs.Size.DiskMiB = snapshot.Size.DiskMiB
	err := c.checkWithin(quota, snapshot.ProjectID, needs)
	if err == nil {
		c.snapshots.shares[snapshot.ID] = shareOf(snapshot)
	}
	return err
}

func (c *Control) unshare(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.snapshots.shares, id)
}

func (c *Control) snapshotTemplates() (digests []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, share := range c.snapshots.shares {
		digests = append(digests, share.templateDigest)
	}
	return digests
}

func (c *Control) collectSnapshotsSoon() {
	select {
	case c.snapshots.due <- struct{}{}:
	default:
	}
}

func (c *Control) collectSnapshotsInTime() {
	for c.lifetime.Err() == nil {
		select {
		case <-c.lifetime.Done():
		case <-c.snapshots.due:
		}
		c.collectSnapshots()
	}
}

// collectSnapshots removes those that nothing needs: the files, and then the record.
func (c *Control) collectSnapshots() {
	c.snapshots.collecting.Lock()
	defer c.snapshots.collecting.Unlock()
	ctx := context.WithoutCancel(c.lifetime)
	unused, err := c.store.UnusedSnapshots(ctx)
	for i := 0; i < len(unused) && err == nil; i++ {
		if err = c.node.RemoveSnapshot(ctx, unused[i]); err == nil {
			c.unshare(unused[i])
			err = c.store.RemoveSnapshot(ctx, unused[i])
		}
	}
	if err != nil {
		c.log.Error("cannot remove a snapshot, and will try again with the next", "error", err)
	}
}
