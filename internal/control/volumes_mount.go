package control

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// leavingTimeout is how long a request waits for the sandboxes that are about to let go of a volume.
const leavingTimeout = 2 * time.Minute

// systemFolders are the agent's own mounts.
var systemFolders = []string{"/dev", "/proc", "/sys"}

// VolumeMount asks for a volume in a new sandbox. One sandbox may write to it, or any number read it.
type VolumeMount struct {
	// Name may also be an ID.
	Name, Path string
	ReadOnly   bool
}

func checkMounts(mounts []VolumeMount) error {
	if len(mounts) > runtime.MaxVolumes {
		return errs.Field("volumes", "has %d, and the limit is %d", len(mounts), runtime.MaxVolumes)
	}
	taken := slices.Clone(systemFolders)
	for i, m := range mounts {
		field := fmt.Sprintf("volumes[%d].path", i)
		if err := checkFilePath(field, m.Path); err != nil {
			return err
		} else if !path.IsAbs(m.Path) || slices.Contains(strings.Split(m.Path, "/"), "..") {
			return errs.Field(field, "must be absolute, and have no ..")
		}
		own := path.Clean(m.Path)
		for _, other := range taken {
			if own == "/" || strings.HasPrefix(own+"/", other+"/") || strings.HasPrefix(other, own+"/") {
				return errs.Field(field, "must be neither in %.256q nor above it", other)
			}
		}
		taken = append(taken, own)
	}
	return nil
}

// mountsFor finds the volumes of a sandbox of that kind.
func (c *Control) mountsFor(ctx context.Context, who *caller, asked []VolumeMount, kind runtime.Kind) (mounts []store.VolumeMount, _ error) {
	for i, m := range asked {
		field := fmt.Sprintf("volumes[%d].name", i)
		if err := who.require(volumeScope(!m.ReadOnly)); err != nil {
			return nil, err
		}
		record, err := c.usableVolume(ctx, who, field, m.Name)
		switch {
		case err != nil:
			return nil, err
		case slices.ContainsFunc(mounts, func(earlier store.VolumeMount) bool { return earlier.ID == record.ID }):
			return nil, errs.Field(field, "%s is given twice", record.Name)
		case record.Runtime.HasDrives() != kind.HasDrives():
			return nil, errs.Field(field, "%s was made for %s, and gVisor and VMs cannot share a volume: choose that runtime, "+
				"or copy the files to a volume for %s", record.Name, record.Runtime.Name, kind.Name).With("reason", "volume_of_other_runtime")
		}
		mounts = append(mounts, mountOf(record, path.Clean(m.Path), m.ReadOnly))
	}
	return mounts, nil
}

func mountOf(v store.Volume, at string, readOnly bool) store.VolumeMount {
	return store.VolumeMount{ID: v.ID, Name: v.Name, SizeMiB: v.SizeMiB, Path: at, ReadOnly: readOnly}
}

func volumeScope(writes bool) apiv1.Scope {
	if writes {
		return apiv1.ScopeVolumesWrite
	}
	return apiv1.ScopeVolumesRead
}

func volumesOf(s store.Sandbox) (volumes runtime.Volumes) {
	for i, m := range s.Volumes {
		volumes[i] = runtime.Volume{Image: node.VolumeImage(m.ID, s.Runtime), SizeMiB: m.SizeMiB, ReadOnly: m.ReadOnly, Path: m.Path}
	}
	return volumes
}

// refuseWithVolumes is for what would run a guest's memory beside a volume that has since changed, or in two guests at once.
func refuseWithVolumes(s store.Sandbox, action store.Action) error {
	if len(s.Volumes) == 0 || !slices.Contains([]store.Action{store.Checkpoint, store.Fork, store.Rollback}, action) {
		return nil
	}
	return errs.New(errs.Conflict, "the sandbox %s has volumes, and so no snapshot, fork or rollback: it can be paused, suspended or stopped", s.ID).
		With("reason", "has_volumes")
}

// hold is a sandbox's on a volume. It lasts as long as the sandbox's record, so that no guest's cache, saved or live, is ever stale.
type hold struct {
	store.VolumeMount
	by *entry
}

// holdsOn needs the lock. The oldest comes first.
func (c *Control) holdsOn(volume string) (holds []hold) {
	for _, e := range c.entries {
		for _, m := range e.volumes {
			if m.ID == volume && e.state != store.Deleted {
				holds = append(holds, hold{m, e})
			}
		}
	}
	slices.SortFunc(holds, func(a, b hold) int { return strings.Compare(a.by.id, b.by.id) })
	return holds
}

// inTheWayOf needs the lock.
func (c *Control) inTheWayOf(mounts []store.VolumeMount) (holds []hold) {
	for _, m := range mounts {
		holds = append(holds, slices.DeleteFunc(c.holdsOn(m.ID), func(h hold) bool { return h.ReadOnly && m.ReadOnly })...)
	}
	return holds
}

// checkFree needs the lock.
func (c *Control) checkFree(who *caller, mounts []store.VolumeMount) error {
	for _, m := range mounts {
		if !c.volumes.shares[m.ID].Kept {
			return store.Missing("volume", m.Name)
		}
	}
	if holds := c.inTheWayOf(mounts); len(holds) > 0 {
		return holds[0].refusal(who)
	}
	return nil
}

func (h hold) refusal(who *caller) error {
	use := "writing"
	if h.ReadOnly {
		use = "reading"
	}
	return errs.New(errs.Conflict, "%s has the volume %s for %s, until it is deleted: one sandbox may write to a volume, or many read it",
		who.mention(h.by.project, h.by.id), h.Name, use).With("reason", "volume_in_use")
}

// makeWay waits until no hold is in the way of the mounts, and refuses at once if one is there to stay.
func (c *Control) makeWay(ctx context.Context, who *caller, mounts []store.VolumeMount) error {
	if len(mounts) == 0 {
		return nil
	}
	patience, cancel := context.WithTimeout(ctx, leavingTimeout)
	defer cancel()
	for {
		c.mu.Lock()
		holds := c.inTheWayOf(mounts)
		c.mu.Unlock()
		if len(holds) == 0 {
			return nil
		}
		changed, _, err := c.watch(holds[0].by.id)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(holds, func(h hold) bool { return !h.by.carrier && !c.isLeaving(ctx, h.by) }); i >= 0 {
			return holds[i].refusal(who)
		}
		for _, h := range holds {
			c.withEntry(h.by.id, func(e *entry) {
				e.dismissed = e.carrier
				c.arm(e)
			})
		}
		if changed != nil && await(patience, changed) != nil {
			return firstError(context.Cause(ctx), holds[0].refusal(who))
		}
	}
}

// isLeaving also holds for a sandbox whose record is yet to be written, which makeWay then looks at again.
func (c *Control) isLeaving(ctx context.Context, e *entry) bool {
	c.mu.Lock()
	leaving := e.orphaned || e.dismissed || e.wanted.Err() != nil
	c.mu.Unlock()
	record, err := c.store.Sandbox(ctx, e.id)
	return leaving || errors.Is(err, errs.NotFound) || record.State == store.Deleting
}
