package control

import (
	"cmp"
	"context"
	"errors"
	"regexp"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/keyed"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The limits of a volume. docs/volumes.md lists them.
const (
	defaultVolumeMiB = 1024
	minVolumeMiB     = 16
)

var volumeName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// volumeState is what Control keeps in memory about volumes.
type volumeState struct {
	// shares, by ID, are guarded by Control.mu. They count against their projects' quotas, and only those that are Kept can be mounted.
	shares map[string]store.Volume
	// carrying is locked, by ID, to find or make the sandbox for a call on a volume's files.
	carrying keyed.Mutex
}

// VolumeRequest asks for an empty volume. Only Name is required.
type VolumeRequest struct {
	Name    string
	SizeMiB *int
	// Runtime decides whether it is for gVisor or for VMs.
	Runtime string
}

// Volume is a record, and the sandboxes that have it.
type Volume struct {
	store.Volume
	Holders []VolumeHolder
}

// VolumeHolder is a sandbox that has a volume.
type VolumeHolder struct {
	// SandboxID is empty for a caller that could not have listed it.
	SandboxID string
	ReadOnly  bool
}

func checkVolumeName(field, name string) error {
	if !volumeName.MatchString(name) || volumeID.check(field, name) == nil {
		return errs.Field(field, "a volume's name has 1 to 128 letters, digits, hyphens and underscores, and not the form of an ID")
	}
	return nil
}

func (who *caller) mayUseVolume(field, name string) error {
	if err := checkVolumeName(field, name); err != nil {
		return err
	} else if allowed := who.token.Grant.Volumes; !within(allowed, name) {
		return beyond(field, "the token may use only the volumes %q", allowed)
	}
	return nil
}

func (c *Control) usableVolume(ctx context.Context, who *caller, field, nameOrID string) (store.Volume, error) {
	if volumeID.check(field, nameOrID) != nil {
		if err := who.mayUseVolume(field, nameOrID); err != nil {
			return store.Volume{}, err
		}
	}
	record, err := c.store.Volume(ctx, who.project.ID, nameOrID)
	if err != nil {
		return record, err
	}
	return record, who.mayUseVolume(field, record.Name)
}

// CreateVolume makes one.
func (c *Control) CreateVolume(ctx context.Context, r VolumeRequest) (_ Volume, err error) {
	who, err := permit(ctx, apiv1.ScopeVolumesWrite)
	if err != nil {
		return Volume{}, err
	}
	most := cmp.Or(who.token.Grant.Size.DiskMiB, maxSize.DiskMiB)
	record := store.Volume{
		ID: volumeID.new(), ProjectID: who.project.ID, Name: r.Name, SizeMiB: *cmp.Or(r.SizeMiB, new(min(defaultVolumeMiB, most))), CreatedAt: store.Now(),
	}
	if err := firstError(who.mayUseVolume("name", r.Name), checkRange("size_mib", &record.SizeMiB, minVolumeMiB, maxSize.DiskMiB)); err != nil {
		return Volume{}, err
	} else if record.SizeMiB > most {
		return Volume{}, beyond("size_mib", "is %d, and the token's cap on a disk is %d", record.SizeMiB, most)
	} else if record.Runtime, err = c.node.ChooseRuntime(ctx, r.Runtime, "", nil); err != nil {
		return Volume{}, err
	} else if err := c.shareVolume(who.project.Quota, record); err != nil {
		return Volume{}, err
	}
	err = c.makeVolume(context.WithoutCancel(ctx), &record)
	c.recordVolume(ctx, "volume.create", record, err)
	return Volume{Volume: record}, err
}

// shareVolume counts and adds under one lock, as trackWithin does.
func (c *Control) shareVolume(quota store.Quota, record store.Volume) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var needs ProjectUsage
	needs.Size.DiskMiB = record.SizeMiB
	err := c.checkWithin(quota, record.ProjectID, needs)
	if err == nil {
		c.volumes.shares[record.ID] = record
	}
	return err
}

func (c *Control) makeVolume(ctx context.Context, record *store.Volume) error {
	err := c.store.AddVolume(ctx, *record)
	if err == nil {
		ctx = committed(ctx)
		err = c.node.CreateVolume(ctx, record.ID, record.Runtime, record.SizeMiB)
	}
	if err == nil {
		err = c.store.KeepVolume(ctx, record.ID, true)
	}
	if err != nil {
		return errors.Join(err, c.destroyVolume(ctx, *record))
	}
	record.Kept = true
	c.setVolumeShare(*record)
	return nil
}

func (c *Control) setVolumeShare(record store.Volume) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.volumes.shares[record.ID] = record
}

// destroyVolume is for one that is not kept, which the next server tries again.
func (c *Control) destroyVolume(ctx context.Context, record store.Volume) error {
	c.contribute(func(b *backupRun) error { return c.backUpVolume(ctx, b, record.ID) })
	c.mu.Lock()
	delete(c.volumes.shares, record.ID)
	c.mu.Unlock()
	if err := c.node.RemoveVolume(ctx, record.ID, record.Runtime); err != nil {
		return err
	}
	return c.store.RemoveVolume(ctx, record.ID)
}

func (c *Control) adoptVolumes(ctx context.Context, project string) error {
	return c.store.EachVolume(ctx, project, func(record store.Volume) error {
		if c.setVolumeShare(record); record.Kept {
			return nil
		} else if err := c.destroyVolume(ctx, record); err != nil {
			c.log.Error("cannot remove a volume that was half made or half deleted", "volume", record.ID, "error", err)
		}
		return nil
	})
}

func (c *Control) recordVolume(ctx context.Context, action string, v store.Volume, failure error) {
	c.record(ctx, "", action, failure, details{"volume": v.Name, "volume_id": v.ID, "size_mib": decimal(v.SizeMiB), "runtime": v.Runtime.Name})
}

// Volume describes one.
func (c *Control) Volume(ctx context.Context, nameOrID string) (Volume, error) {
	who, err := permit(ctx, apiv1.ScopeVolumesRead)
	if err != nil {
		return Volume{}, err
	}
	record, err := c.usableVolume(ctx, who, "volume", nameOrID)
	if err != nil {
		return Volume{}, err
	}
	return c.describeVolume(who, record), nil
}

// Volumes lists those whose names sort after one.
func (c *Control) Volumes(ctx context.Context, afterName string, limit int) (page []Volume, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeVolumesRead)
	for more = err == nil; more && len(page) <= limit; {
		var records []store.Volume
		records, err = c.store.Volumes(ctx, who.project.ID, afterName, limit+1)
		for _, record := range records {
			if afterName = record.Name; within(who.token.Grant.Volumes, record.Name) {
				page = append(page, c.describeVolume(who, record))
			}
		}
		more = len(records) > limit
	}
	return firstOf(page, limit, err)
}

func (c *Control) describeVolume(who *caller, record store.Volume) Volume {
	c.mu.Lock()
	defer c.mu.Unlock()
	volume := Volume{Volume: record}
	for _, h := range c.holdsOn(record.ID) {
		holder := VolumeHolder{ReadOnly: h.ReadOnly}
		if who.require(apiv1.ScopeRead) == nil && who.sees(h.by.project, h.by.id) {
			holder.SandboxID = h.by.id
		}
		if !h.by.carrier {
			volume.Holders = append(volume.Holders, holder)
		}
	}
	return volume
}

// RemoveVolume deletes one that no sandbox has, with its files.
func (c *Control) RemoveVolume(ctx context.Context, nameOrID string) (Volume, error) {
	who, err := permit(ctx, apiv1.ScopeVolumesWrite)
	if err != nil {
		return Volume{}, err
	}
	record, err := c.usableVolume(ctx, who, "volume", nameOrID)
	if err != nil {
		return Volume{}, err
	} else if err := c.withdrawVolume(ctx, who, record); err != nil {
		return Volume{}, err
	}
	if err = c.store.KeepVolume(context.WithoutCancel(ctx), record.ID, false); err != nil {
		c.setVolumeShare(record)
	} else {
		err = c.destroyVolume(committed(ctx), record)
	}
	c.recordVolume(ctx, "volume.remove", record, err)
	return Volume{Volume: record}, err
}

// withdrawVolume keeps any further sandbox from mounting one that none has.
func (c *Control) withdrawVolume(ctx context.Context, who *caller, record store.Volume) error {
	alone := []store.VolumeMount{{ID: record.ID, Name: record.Name}}
	if err := c.makeWay(ctx, who, alone); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkFree(who, alone); err != nil {
		return err
	}
	record.Kept = false
	c.volumes.shares[record.ID] = record
	return nil
}
