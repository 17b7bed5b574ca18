package firecracker

import (
	"context"
	"net/http"
	"os"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

// savedMemory takes the pages that have changed since the last save. A full snapshot would write all, touched or not.
const savedMemory = microvm.ScratchMemory

// Save implements microvm.Driver. A guest that was booted has all of its memory in savedMemory, which outlasts the call.
func (Driver) Save(ctx context.Context, vm *microvm.VM, memory fsutil.PageSink) error {
	if vm.Restored() {
		if err := vm.Collect(func() error { return saveStateAlone(ctx, vm) }, savedMemory); err != nil {
			return err
		}
		return vm.ReadWrittenPages(ctx, memory)
	}
	if err := vm.Collect(func() error { return createSnapshot(ctx, vm, savedMemory) }, savedMemory); err != nil {
		return err
	}
	saved, err := os.Open(vm.Path(savedMemory))
	if err != nil {
		return err
	}
	defer saved.Close()
	return fsutil.EachExtent(saved, memory)
}

// saveStateAlone has no use for Firecracker's own diff, in which not every file system tells a page that became zeros from one that
// was not written, and which it would sync while the guest waits. No call leaves the memory out, so this one gives it a path
// that fails once the state is stored.
func saveStateAlone(ctx context.Context, vm *microvm.VM) error {
	if err := os.Truncate(vm.Path(microvm.SavedState), 0); err != nil {
		return err
	}
	if err := createSnapshot(ctx, vm, "."); err != nil && strings.Contains(err.Error(), "open on the memory backing file") {
		if state, err := os.Stat(vm.Path(microvm.SavedState)); err == nil && state.Size() > 0 {
			return nil
		}
	}
	return createSnapshot(ctx, vm, savedMemory) // a release that goes about it otherwise
}

func createSnapshot(ctx context.Context, vm *microvm.VM, memoryFile string) error {
	return call(ctx, vm, http.MethodPut, "/snapshot/create",
		object{"snapshot_type": "Diff", "snapshot_path": microvm.SavedState, "mem_file_path": memoryFile}, nil)
}
