package microvm

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// The further names in the folder of a snapshot that is a diff.
const (
	changesFile = "changes"
	// baseFile is missing if the changes are over zeros.
	baseFile = "base"
	// wholeMarker holds the fsutil.BootID under which MemoryFile was made. That is never synced.
	wholeMarker = MemoryFile + ".boot"
	wholeLock   = MemoryFile + ".lock"
)

var originFiles = []string{runtime.ManifestFile, StateFile, MemoryFile}

// Suspend implements runtime.Machine. It writes the memory whole, so that a wake needs neither time nor room for that.
func (vm *VM) Suspend(ctx context.Context) error {
	if err := vm.saveWhole(ctx); err != nil {
		// The guest may run on, which a snapshot must not outlast.
		return errors.Join(vm.explain(err), removeAll(vm.dir, savingFolder), DiscardSnapshot(vm.dir))
	}
	vm.Kill()
	return nil
}

func (vm *VM) saveWhole(ctx context.Context) error {
	folder := vm.Path(savingFolder)
	manifest, err := runtime.NewManifest(vm.dir, vm.Path(originFolder))
	if err := errors.Join(err, os.RemoveAll(folder), os.Mkdir(folder, 0o700)); err != nil {
		return err
	}
	if err := writeMemory(folder, vm.Path(originFolder, MemoryFile), vm.Size, func(memory *os.File) error {
		return vm.save(ctx, folder, func(offset int64, data []byte) error { return fsutil.WriteSparse(memory, data, offset) })
	}); err != nil {
		return err
	}
	written := []string{vm.Path(savingFolder, StateFile), vm.Path(savingFolder, MemoryFile), vm.Path(VMMFolder)}
	for _, drive := range vm.Drives {
		written = append(written, vm.Path(drive.File))
	}
	if err := fsutil.Sync(append(written, filepath.Dir(vm.dir))...); err != nil {
		return err
	}
	if err := fsutil.WriteJSON(vm.Path(savingFolder, runtime.ManifestFile), manifest); err != nil {
		return err
	}
	return fsutil.Rename(folder, vm.Path(runtime.SnapshotFolder))
}

// save copies the state, since the VMM will be lent its own file again.
func (vm *VM) save(ctx context.Context, folder string, memory fsutil.PageSink) error {
	if err := vm.driver.Save(ctx, vm, memory); err != nil {
		return err
	}
	return fsutil.Clone(vm.Path(SavedState), filepath.Join(folder, StateFile))
}

// Snapshot implements runtime.Machine. It writes a diff, whose cost follows what the guest has changed.
func (vm *VM) Snapshot(ctx context.Context, dir string, brief bool) (finish func() error, err error) {
	folder := filepath.Join(dir, runtime.SnapshotFolder)
	manifest, err := runtime.NewManifest(vm.dir, vm.Path(originFolder))
	if err = errors.Join(err, os.Mkdir(folder, 0o700)); err == nil && vm.Restored() {
		err = fsutil.Share(vm.Path(originFolder, MemoryFile), filepath.Join(folder, baseFile))
	}
	if err != nil {
		return nil, err
	}
	changes, err := os.OpenFile(filepath.Join(folder, changesFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return nil, err
	}
	err = fsutil.WritePatch(changes, memoryBytes(vm.Size), func(sink fsutil.PageSink) error { return vm.save(ctx, folder, sink) })
	if err := errors.Join(vm.explain(err), changes.Close()); err != nil {
		return nil, err
	}
	manifest.Diff = true
	return func() error { return FinishSnapshot(dir, manifest, brief) }, copyDrives(dir, vm.dir)
}

// FinishSnapshot ends a Machine.Snapshot.
func FinishSnapshot(dir string, manifest runtime.Manifest, brief bool) error {
	if brief && fsutil.BootID() != "" {
		manifest.OnlyInBoot = fsutil.BootID()
	} else if err := fsutil.SyncTree(dir); err != nil {
		return err
	}
	return fsutil.WriteJSON(filepath.Join(dir, runtime.SnapshotFolder, runtime.ManifestFile), manifest)
}

// ShareSnapshot gives a new machine the saved memory of another, if that has any.
func ShareSnapshot(dir, source string) error {
	if !runtime.Suspended(source) {
		return nil
	}
	from, to := filepath.Join(source, runtime.SnapshotFolder), filepath.Join(dir, runtime.SnapshotFolder)
	if fsutil.Exists(filepath.Join(from, changesFile)) {
		unlock, err := fsutil.Lock(filepath.Join(from, wholeLock))
		if err != nil {
			return err
		}
		defer unlock()
	}
	return cmp.Or(ShareFolder(from, to), removeAll(to, wholeLock))
}

// DiscardSnapshot removes the snapshot in one step, so that a crash cannot leave a part of it.
func DiscardSnapshot(dir string) error {
	if !runtime.Suspended(dir) {
		return nil
	}
	discarded := filepath.Join(RunFolder, "discarded")
	if err := os.Rename(filepath.Join(dir, runtime.SnapshotFolder), filepath.Join(dir, discarded)); err != nil {
		return err
	}
	return errors.Join(fsutil.Sync(dir), removeAll(dir, discarded))
}

// DropCaches removes from a suspended machine what its next use can make again. Nobody may be using it.
func DropCaches(dir string) error { return removeAll("", Caches(dir)...) }

// Caches returns the paths of those files, whether or not they exist.
func Caches(dir string) []string {
	folder := filepath.Join(dir, runtime.SnapshotFolder)
	if manifest, err := runtime.ReadManifest(folder); err != nil || !manifest.Diff {
		return nil // only a diff has any
	}
	return []string{filepath.Join(folder, wholeMarker), filepath.Join(folder, MemoryFile), filepath.Join(folder, wholeLock)}
}

// IsShared reports whether a file of a machine's folder is one that many machines have, and that none changes.
func IsShared(name string) bool {
	return name == rootFile || filepath.Dir(name) == VMMFolder || name == filepath.Join(runtime.SnapshotFolder, baseFile)
}

// makeWhole gives a diff the MemoryFile that a VMM maps, and that all of its clones then share.
func makeWhole(folder string, manifest runtime.Manifest) error {
	if !manifest.Diff {
		return nil
	}
	unlock, err := fsutil.Lock(filepath.Join(folder, wholeLock))
	if err != nil {
		return err
	}
	defer unlock()
	marker := filepath.Join(folder, wholeMarker)
	if madeIn, err := os.ReadFile(marker); err == nil && string(madeIn) == fsutil.BootID() && len(madeIn) > 0 {
		return nil
	}
	changes, err := os.Open(filepath.Join(folder, changesFile))
	if err != nil {
		return err
	}
	defer changes.Close()
	base := filepath.Join(folder, baseFile)
	if manifest.Parent != "" && !fsutil.Exists(base) {
		return &fs.PathError{Op: "open", Path: base, Err: fs.ErrNotExist}
	}
	if err := removeAll(folder, wholeMarker, MemoryFile); err != nil {
		return err
	}
	if err := writeMemory(folder, base, manifest.Size, func(memory *os.File) error { return fsutil.ApplyPatch(memory, changes) }); err != nil {
		return errors.Join(err, removeAll(folder, MemoryFile))
	}
	return os.WriteFile(marker, []byte(fsutil.BootID()), 0o600)
}

// writeMemory makes a folder's MemoryFile, sealed: a copy of base, or zeros if that is missing, with what change writes.
func writeMemory(folder, base string, size runtime.Size, change func(*os.File) error) (err error) {
	path := filepath.Join(folder, MemoryFile)
	if fsutil.Exists(base) {
		err = fsutil.Clone(base, path)
	} else {
		err = fsutil.CreateSparse(path, memoryBytes(size))
	}
	if err != nil {
		return err
	}
	memory, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(change(memory), memory.Close(), jail.Seal(path))
}

func memoryBytes(size runtime.Size) int64 { return int64(size.MemoryMiB) << 20 }
