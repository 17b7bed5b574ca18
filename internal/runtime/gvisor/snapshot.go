package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

// originFile is the manifest of the snapshot that a live machine started from.
const originFile = "run/" + runtime.ManifestFile

// manifest adds the sizes of the checkpoint's files: runsc lets a guest run before it finds that they were cut short.
type manifest struct {
	runtime.Manifest
	FileBytes map[string]int64 `json:"file_bytes"`
}

// readSnapshot returns the manifest of a snapshot that is whole, and fit for this host.
func readSnapshot(folder string) (m manifest, err error) {
	if _, err := runtime.ReadManifest(folder); err != nil {
		return m, err
	}
	if err := fsutil.ReadJSON(filepath.Join(folder, runtime.ManifestFile), &m); err != nil {
		return m, err
	}
	if m.Parts.CPU != microvm.HostCPU() {
		return m, errs.New(errs.Precondition, "it was saved on another processor (%s; this is %s)", m.Parts.CPU, microvm.HostCPU())
	}
	for name, want := range m.FileBytes {
		if info, err := os.Stat(filepath.Join(folder, name)); err != nil {
			return m, err
		} else if info.Size() != want {
			return m, fmt.Errorf("the checkpoint's %s has %d bytes, not %d", name, info.Size(), want)
		}
	}
	return m, nil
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
	if err := s.save(ctx); err != nil {
		// The guest may run on, which nothing that was saved must outlast.
		return errors.Join(s.explain(err), s.remove(savingFolder, savingFiles, filesFile), microvm.DiscardSnapshot(s.dir))
	}
	s.Kill()
	return nil
}

func (s *sandbox) save(ctx context.Context) error {
	description, err := runtime.Describe(s.dir)
	if err != nil {
		return err
	}
	m := manifest{Manifest: runtime.Manifest{Description: description, ID: uuid.NewString()}, FileBytes: map[string]int64{}}
	if origin, err := runtime.ReadManifest(s.path(runFolder)); err == nil {
		m.Parent = origin.ID
	}
	// These are for the day when the memory cannot be restored. A guest has no say in its suspend, so it may lack them.
	filesErr := s.saveFiles(ctx)
	if errors.Is(filesErr, syscall.ENOSPC) {
		return filesErr
	}
	if err := errors.Join(s.remove(savingFolder), os.Mkdir(s.path(savingFolder), 0o700)); err != nil {
		return err
	}
	if err := s.withRoomForCheckpoint(func() error {
		// Without --leave-running, a failure would end the sandbox. It stays paused.
		_, err := s.control(ctx, "checkpoint", "--leave-running", "--compression=none", "--exclude-committed-zero-pages",
			"--image-path", savingFolder)
		return err
	}); err != nil {
		return err
	}
	written, err := os.ReadDir(s.path(savingFolder))
	if err != nil {
		return err
	}
	for _, file := range written {
		info, err := file.Info()
		if err = errors.Join(err, fsutil.Sync(s.path(savingFolder, file.Name()))); err != nil {
			return err
		}
		m.FileBytes[file.Name()] = info.Size()
	}
	if err := fsutil.Sync(s.path(vmmFolder), filepath.Dir(s.dir)); err != nil {
		return err
	}
	if err := fsutil.WriteJSON(s.path(savingFolder, runtime.ManifestFile), m); err != nil {
		return err
	}
	// The snapshot first, since Adopt takes saved files with no snapshot for a stop.
	if err := fsutil.Rename(s.path(savingFolder), s.path(runtime.SnapshotFolder)); err != nil || filesErr != nil {
		return err
	}
	return fsutil.Rename(s.path(savingFiles), s.path(filesFile))
}
