package microvm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// FormatVolume makes the image of an empty one, durably, in which every user may make files.
func FormatVolume(ctx context.Context, path string, sizeMiB int) error {
	content, err := os.MkdirTemp(filepath.Dir(path), fsutil.TempPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(content) //nolint:errcheck // the next start sweeps it
	files := filepath.Join(content, wire.VolumeFolder)
	if err := errors.Join(os.Mkdir(files, 0o777), os.Chmod(files, 0o777)); err != nil {
		return err
	}
	return cmp.Or(createDisk(ctx, path, sizeMiB, "-d", content), fsutil.Sync(path, filepath.Dir(path)))
}

// attachVolumes puts them in the spare drives. A snapshot has each drive's size, and whether it is read-only.
func (vm *VM) attachVolumes() error {
	volumes, err := runtime.ReadVolumes(vm.dir)
	for i := 0; i < len(volumes) && err == nil; i++ {
		drive := &vm.Drives[len(vm.Drives)-len(volumeSlots)+i]
		if drive.ReadOnly, drive.source = volumes[i].ReadOnly, volumes[i].Image; drive.source == "" {
			err = os.Truncate(vm.hostPath(*drive), int64(volumes[i].SizeMiB)<<20)
		}
		if err == nil && drive.ReadOnly {
			err = jail.Seal(vm.hostPath(*drive))
		}
	}
	return err
}

func (vm *VM) hostPath(d Drive) string { return vm.Path(cmp.Or(d.source, d.File)) }

// SyncVolumes implements runtime.Machine. Only the guest has a cache of them, and that is part of its memory.
func (*VM) SyncVolumes() error { return nil }
