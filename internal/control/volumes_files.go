package control

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// A carrier is a sandbox of hutch's own, through which calls reach a volume's files while no other sandbox writes to it.
const (
	carrierPath = "/mnt/volume"
	// carrierLinger lets a run of calls share one.
	carrierLinger = 3 * time.Second
	// maxCarrierTries is for sandboxes that come and go meanwhile.
	maxCarrierTries = 8

	maxModeWithSpecialBits = 0o7777
)

var carrierSize = runtime.Size{VCPU: 1, MemoryMiB: 192, DiskMiB: 16}

// mayUseIfCarrier asks for the scope of a carrier's mount. Nobody has chosen to lend that one, and a mere read makes it.
func (who *caller) mayUseIfCarrier(s store.Sandbox) error {
	if !s.Carrier {
		return nil
	}
	return who.require(volumeScope(!s.Volumes[0].ReadOnly))
}

// locateVolume is locate, for a place in a volume.
func (c *Control) locateVolume(ctx context.Context, writes bool, place Place, checks ...error) (site, error) {
	who, err := permit(ctx, volumeScope(writes))
	if err := firstError(err, firstError(checks...), checkText("cwd", place.Dir, maxPathBytes), checkUTF8("cwd", place.Dir)); err != nil {
		return site{}, err
	} else if place.User != "" {
		return site{}, errs.Field("user", "cannot be given: a volume has no accounts, and calls on it are root's")
	}
	record, err := c.usableVolume(ctx, who, "volume", place.Volume)
	place.Sandbox, place.Volume, place.Dir = "", record.Name, "/"+strings.TrimPrefix(place.Dir, "/")
	return site{Place: place, who: who, volume: record, writes: writes}, err
}

func (p Place) checkWatchable() error {
	if p.Volume != "" {
		return errs.Field("volume", "can be watched only in a sandbox that has it")
	}
	return nil
}

// occupy returns the sandbox that serves a site, and what to call a path there. The sandbox is in use until release.
func (c *Control) occupy(ctx context.Context, at site, path string) (sandbox string, file wire.File, release func(), err error) {
	if file = at.file(path); at.Volume == "" {
		return at.Sandbox, file, c.use(at.Sandbox), nil
	}
	unlock, err := c.volumes.carrying.Lock(ctx, at.volume.ID)
	if err != nil {
		return "", file, nil, err
	}
	defer unlock()
	for range maxCarrierTries {
		var h hold
		if h, err = c.holdFor(ctx, at); err == nil {
			release = c.use(h.by.id)
			if _, err = c.reach(ctx, h.by.id, wakeOrRefuse); err == nil {
				file.Volume = h.Path
				return h.by.id, file, release, nil
			}
			release()
		}
		if !errors.Is(err, errs.NotFound) && errs.From(err).Detail("reason") != "volume_in_use" {
			break
		}
	}
	return "", file, nil, err
}

// holdFor finds the volume's writer or its carrier, or else makes a carrier. Readers are left alone, since any of them may be asleep.
func (c *Control) holdFor(ctx context.Context, at site) (hold, error) {
	c.mu.Lock()
	holds := c.holdsOn(at.volume.ID)
	c.mu.Unlock()
	holds = slices.DeleteFunc(holds, func(h hold) bool { return c.isLeaving(ctx, h.by) })
	if i := slices.IndexFunc(holds, func(h hold) bool { return !h.ReadOnly || h.by.carrier && !at.writes }); i >= 0 {
		return holds[i], nil
	}
	h := hold{VolumeMount: mountOf(at.volume, carrierPath, len(holds) > 0 && !at.writes)}
	create, err := c.recordCarrier(ctx, at, h.VolumeMount)
	if err != nil {
		return h, err
	}
	defer c.use(create.SandboxID)()
	err = c.complete(ctx, create)
	if c.withEntry(create.SandboxID, func(e *entry) { h.by = e }); h.by == nil {
		return h, cmp.Or(err, store.Missing("sandbox", create.SandboxID))
	}
	return h, err
}

func (c *Control) recordCarrier(ctx context.Context, at site, mount store.VolumeMount) (store.Operation, error) {
	s := store.Settings{
		Metadata: map[string]any{"hutch.volume": mount.Name}, Template: apiv1.DefaultTemplate, Size: carrierSize,
		Volumes: []store.VolumeMount{mount}, Carrier: true,
		Lifetime: store.Lifetime{Idle: store.Idle{IdleTimeout: carrierLinger, IdleAction: store.Delete, WakeOnUse: true}, Ephemeral: true},
	}
	err := c.makeWay(ctx, at.who, s.Volumes)
	if err == nil {
		s.Runtime, err = c.runtimeForCarrier(ctx, at.volume)
	}
	if err != nil {
		return store.Operation{}, err
	}
	room, err := c.roomForNew(ctx, at.who, s, false)
	if err != nil {
		return store.Operation{}, err
	}
	defer c.holdTemplates()()
	template, err := c.node.Templates().Resolve(s.Template)
	if s.TemplateDigest = template.Digest; err != nil {
		room.Started()
		return store.Operation{}, err
	}
	return c.addSandbox(ctx, at.who, s, store.OperationOptions{NoPool: true}, nil, nil, room)
}

// runtimeForCarrier prefers the server's default, since the host may have changed its VMM since the volume was made.
func (c *Control) runtimeForCarrier(ctx context.Context, volume store.Volume) (kind runtime.Kind, err error) {
	for _, name := range []string{"", volume.Runtime.Name} {
		if kind, err = c.node.ChooseRuntime(ctx, name, "", nil); err == nil && kind.HasDrives() == volume.Runtime.HasDrives() {
			return kind, nil
		}
	}
	return kind, cmp.Or[error](err, errs.New(errs.Precondition, "the volume %s is for %s, which this server does not run", volume.Name, volume.Runtime.Name))
}

// FileAccess has nil for what is to stay.
type FileAccess struct{ UID, GID, Mode *int }

// Check refuses those that are out of range.
func (a FileAccess) Check() error {
	return firstError(checkRange("uid", a.UID, 0, math.MaxInt32), checkRange("gid", a.GID, 0, math.MaxInt32), checkRange("mode", a.Mode, 0, maxModeWithSpecialBits))
}

// SetFileAccess changes the owner and the mode of a file, or of what a symbolic link leads to.
func (c *Control) SetFileAccess(ctx context.Context, place Place, path string, a FileAccess) error {
	at, err := c.locate(ctx, apiv1.ScopeFilesWrite, place, checkFilePath("path", path), a.Check())
	if err != nil {
		return err
	}
	return c.changeFile(ctx, wire.OpSetAccess, "", at, path, wire.FilesRequest{UID: a.UID, GID: a.GID, Mode: a.Mode})
}
