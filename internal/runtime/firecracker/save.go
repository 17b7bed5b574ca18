package firecracker

import (
	"context"
	"errors"
	"net/http"
	"os"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

const (
	// savedMemory is the guest's memory as of its last save. See Save.
	savedMemory = microvm.RunFolder + "/" + microvm.MemoryFile
	// copiedMarker says that savedMemory has all of the origin's.
	copiedMarker = savedMemory + ".copied"
)

// Save implements microvm.Driver. A full snapshot would write all of the guest's memory, touched or not, so Firecracker
// writes only the pages that changed, over a copy of the origin. It then forgets that they changed, which is why that
// copy outlasts a save that fails later.
func (Driver) Save(ctx context.Context, vm *microvm.VM, folder string) error {
	if fsutil.Exists(vm.Path(microvm.OriginMemory)) && !fsutil.Exists(vm.Path(copiedMarker)) {
		if err := copyOrigin(vm); err != nil {
			return err
		}
	}
	return vm.Collect(folder, func() error {
		return call(ctx, vm, http.MethodPut, "/snapshot/create",
			object{"snapshot_type": "Diff", "snapshot_path": microvm.SavedState, "mem_file_path": savedMemory}, nil)
	}, savedMemory)
}

// copyOrigin fills savedMemory in place, since the jail shows that very file and not its name.
func copyOrigin(vm *microvm.VM) error {
	origin, err := os.Open(vm.Path(microvm.OriginMemory))
	if err != nil {
		return err
	}
	defer origin.Close()
	saved, err := os.OpenFile(vm.Path(savedMemory), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(fsutil.CloneInto(saved, origin), saved.Close()); err != nil {
		return err
	}
	return os.WriteFile(vm.Path(copiedMarker), nil, 0o600)
}
