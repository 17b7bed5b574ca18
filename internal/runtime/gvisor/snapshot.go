package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

// originFile is the manifest of the snapshot that a live machine started from.
const originFile = "run/" + runtime.ManifestFile

// readSnapshot returns the manifest of a snapshot that is whole, and fit for this host. runsc would let a guest run before it
// found that a file was cut short.
func readSnapshot(folder string) (runtime.Manifest, error) {
	m, err := runtime.ReadManifest(folder)
	if err != nil {
		return m, err
	}
	for name, want := range m.FileBytes {
		if info, err := os.Stat(filepath.Join(folder, name)); err != nil {
			return m, err
		} else if info.Size() != want {
			return m, fmt.Errorf("the checkpoint's %s has %d bytes, not %d", name, info.Size(), want)
		}
	}
	return m, microvm.CheckProcessor(m)
}

// restore reads all of a checkpoint, which may then be removed.
func (s *sandbox) restore(ctx context.Context, folder string) error {
	if err := fsutil.Share(filepath.Join(folder, runtime.ManifestFile), s.path(originFile)); err != nil {
		return err
	}
	return s.start(ctx, "restore", "--image-path", folder)
}

// Suspend implements runtime.Machine.
func (s *sandbox) Suspend(ctx context.Context) error {
	if err := s.checkDeletedFiles(); err != nil {
		return err
	} else if err := s.save(ctx); err != nil {
		// The guest may run on, which nothing that was saved must outlast.
		return errors.Join(s.explain(err), s.remove(savingFolder, savingFiles, filesFile), microvm.DiscardSnapshot(s.dir))
	}
	s.Kill()
	return nil
}

func (s *sandbox) save(ctx context.Context) error {
	hasFiles, err := s.offerToSaveFiles(ctx, s.path(savingFiles))
	if err = cmp.Or(err, s.remove(savingFolder)); err != nil {
		return err
	}
	m, err := s.checkpoint(ctx, s.path(savingFolder))
	if err != nil {
		return err
	}
	if err := cmp.Or(fsutil.SyncTree(s.path(savingFolder)), fsutil.Sync(s.path(vmmFolder), filepath.Dir(s.dir))); err != nil {
		return err
	}
	if err := fsutil.WriteJSON(s.path(savingFolder, runtime.ManifestFile), m); err != nil {
		return err
	}
	// The snapshot first, since Adopt takes saved files with no snapshot for a stop.
	if err := fsutil.Rename(s.path(savingFolder), s.path(runtime.SnapshotFolder)); err != nil || !hasFiles {
		return err
	}
	return fsutil.Rename(s.path(savingFiles), s.path(filesFile))
}

// Snapshot implements runtime.Machine.
func (s *sandbox) Snapshot(ctx context.Context, dir string, brief bool) (finish func() error, err error) {
	if err := s.checkDeletedFiles(); err != nil {
		return nil, err
	} else if !brief {
		if _, err := s.offerToSaveFiles(ctx, filepath.Join(dir, filesFile)); err != nil {
			return nil, err
		}
	}
	m, err := s.checkpoint(ctx, filepath.Join(dir, runtime.SnapshotFolder))
	if err != nil {
		return nil, s.explain(err)
	}
	return func() error { return microvm.FinishSnapshot(dir, m, brief) }, microvm.ShareParts(dir, s.dir)
}

// offerToSaveFiles is for the day when the memory cannot be restored. A guest has no say in its snapshot, which may thus lack them.
func (s *sandbox) offerToSaveFiles(ctx context.Context, path string) (saved bool, err error) {
	if err = s.saveFiles(ctx, path); errors.Is(err, syscall.ENOSPC) {
		return false, err
	}
	return err == nil, nil
}

// checkpoint makes a folder, and returns the manifest for it. It syncs nothing.
func (s *sandbox) checkpoint(ctx context.Context, folder string) (runtime.Manifest, error) {
	m, err := runtime.NewManifest(s.dir, s.path(runFolder))
	if err = cmp.Or(err, os.Mkdir(folder, 0o700)); err != nil {
		return m, err
	}
	if err := s.withRoomForCheckpoint(func() error {
		// Without --leave-running, a failure would end the sandbox. It stays paused.
		_, err := s.control(ctx, "checkpoint", "--leave-running", "--compression=none", "--exclude-committed-zero-pages", "--image-path", folder)
		return err
	}); err != nil {
		return m, err
	}
	written, err := os.ReadDir(folder)
	m.FileBytes = map[string]int64{}
	for _, file := range written {
		info, err := file.Info()
		if err != nil {
			return m, err
		}
		m.FileBytes[file.Name()] = info.Size()
	}
	return m, err
}
