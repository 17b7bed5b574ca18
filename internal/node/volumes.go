package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// The flag in ext4's superblock which says that the journal has to be replayed. It is all that the host reads of a VM's volume.
const (
	recoveryOffset = 1024 + 0x60
	recoveryBit    = 0x4
)

// imageName has the kind of runtime in it, so that no mistake elsewhere can have the host mount what a VM has written.
func imageName(volumeID string, kind runtime.Kind) string {
	if kind.HasDrives() {
		return volumeID + ".vm.ext4"
	}
	return volumeID + ".gvisor.ext4"
}

// VolumeImage is for the runtime.Volume of a sandbox of that kind.
func VolumeImage(volumeID string, kind runtime.Kind) string {
	const anywhere = datadir.Dir("/")
	relative, _ := filepath.Rel(filepath.Join(anywhere.Sandboxes(), "any"), filepath.Join(anywhere.Volumes(), imageName(volumeID, kind))) // both are absolute
	return relative
}

// VolumeID undoes VolumeImage.
func VolumeID(v runtime.Volume) string {
	id, _, _ := strings.Cut(filepath.Base(v.Image), ".")
	return id
}

func (n *Node) imagePath(volumeID string, kind runtime.Kind) string {
	return filepath.Join(n.data.Volumes(), imageName(volumeID, kind))
}

// CreateVolume makes an empty one. RemoveVolume undoes it, also if it fails.
func (n *Node) CreateVolume(ctx context.Context, id string, kind runtime.Kind, sizeMiB int) error {
	return classify(microvm.FormatVolume(ctx, n.imagePath(id, kind), sizeMiB))
}

// RemoveVolume deletes one that no sandbox has.
func (n *Node) RemoveVolume(_ context.Context, id string, kind runtime.Kind) error {
	if err := os.Remove(n.imagePath(id, kind)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// RecoverVolumes sets aside those that are not recorded.
func (n *Node) RecoverVolumes(recorded func(id string) bool) error {
	entries, err := os.ReadDir(n.data.Volumes())
	for _, entry := range entries {
		path := filepath.Join(n.data.Volumes(), entry.Name())
		if id, _, _ := strings.Cut(entry.Name(), "."); strings.HasPrefix(entry.Name(), fsutil.TempPrefix) {
			err = errors.Join(err, os.RemoveAll(path))
		} else if !recorded(id) {
			err = errors.Join(err, n.moveAside(path, "a volume is not in the database: its image was moved"))
		}
	}
	return err
}

// Delete is Remove, after which the sandbox's volumes are whole, on disk, and fit for any other sandbox.
func (n *Node) Delete(ctx context.Context, id string, spec Spec) error {
	if r := n.resident(id); r != nil && slices.ContainsFunc(spec.Volumes.All(), func(v runtime.Volume) bool { return !v.ReadOnly }) {
		_ = r.pause(ctx, true) // it ends either way
	}
	if err := n.Remove(ctx, id, spec.Runtime); err != nil {
		return err
	}
	if unclean, err := n.hasUncleanVolume(ctx, id, spec, false); err != nil || !unclean {
		return err
	}
	// A reader cannot replay a journal, and the host must not, so a guest that runs no command does.
	for i := range spec.Volumes {
		spec.Volumes[i].Path = ""
	}
	rt, err := n.runtimes.Of(spec.Runtime)
	if err == nil {
		_, err = n.restore(ctx, id, rt, spec, egress.Policy{})
	}
	if err != nil {
		n.log.Warn("cannot replay a volume's journal, which its next writer will", "sandbox", id, "error", err)
	}
	if err := cmp.Or(n.Remove(ctx, id, spec.Runtime), ctx.Err()); err != nil {
		return err
	}
	_, err = n.hasUncleanVolume(ctx, id, spec, false)
	return err
}

// checkReadable refuses a volume whose files a reader would not see as they were written.
func (n *Node) checkReadable(ctx context.Context, id string, spec Spec) error {
	if unclean, err := n.hasUncleanVolume(ctx, id, spec, true); err != nil || !unclean {
		return err
	}
	return errs.New(errs.Conflict, "a volume's last writer left its journal unfinished: mount it for writing once").With("reason", "volume_unclean")
}

// hasUncleanVolume looks at those that the sandbox reads, or else at those that it writes, once the host has finished with them.
func (n *Node) hasUncleanVolume(ctx context.Context, id string, spec Spec, readOnly bool) (unclean bool, _ error) {
	for _, volume := range spec.Volumes.All() {
		if volume.ReadOnly != readOnly {
			continue
		}
		image, err := runtime.OpenImage(ctx, filepath.Join(n.dir(id), volume.Image), readOnly)
		if errors.Is(err, os.ErrNotExist) {
			continue // which fails a create, and must not fail a delete
		} else if err != nil {
			return false, err
		}
		// One that cannot be read or synced fails the next mount.
		var flags [1]byte
		_, _ = image.ReadAt(flags[:], recoveryOffset)
		if !readOnly {
			if err := image.Sync(); err != nil {
				n.log.Warn("cannot write a volume out", "sandbox", id, "error", err)
			}
		}
		unclean, _ = unclean || flags[0]&recoveryBit != 0, image.Close()
	}
	return unclean, nil
}

func readMounts(dir string) (mounts []wire.Mount, err error) {
	volumes, err := runtime.ReadVolumes(dir)
	for _, volume := range volumes {
		mounts = append(mounts, wire.Mount{Path: volume.Path, ReadOnly: volume.ReadOnly})
	}
	return mounts, err
}
