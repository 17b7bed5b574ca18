package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
)

const (
	// compressedSuffix marks a file that fsutil.Compress made. Where a crash has left the plain one too, that counts.
	compressedSuffix = ".zst"
	// minCompressedBytes spares the manifests, which are read as they are.
	minCompressedBytes = 64 << 10
)

var errMissingFiles = errs.New(errs.Precondition, "the snapshot's files are missing from the data folder")

// SnapshotFacts are what a snapshot's files tell.
type SnapshotFacts struct {
	HasMemory, Compressed bool
	// Failure is set if it cannot be used.
	Failure error
	// OwnBytes is the disk space that its removal would free.
	OwnBytes int64
}

// shelf holds users' snapshots. Each is the folder of a machine that is not live, and that nothing else depends on.
type shelf struct {
	dir string

	mu    sync.Mutex
	locks map[string]*shelfLock
}

// shelfLock is read-locked while a snapshot is copied, and locked to change its files.
type shelfLock struct {
	sync.RWMutex
	holders int
}

func (s *shelf) path(id string) string { return filepath.Join(s.dir, id) }

func (s *shelf) lockOf(id string) (lock *shelfLock, drop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lock = cmp.Or(s.locks[id], &shelfLock{})
	s.locks[id], lock.holders = lock, lock.holders+1
	return lock, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if lock.holders--; lock.holders == 0 {
			delete(s.locks, id)
		}
	}
}

func (s *shelf) change(id string, change func(dir string) error) error {
	lock, drop := s.lockOf(id)
	defer drop()
	lock.Lock()
	defer lock.Unlock()
	return change(s.path(id))
}

// stage returns a new folder, which the next start sweeps.
func (s *shelf) stage() (string, error) { return os.MkdirTemp(s.dir, fsutil.TempPrefix) }

// add replaces any snapshot that an earlier try has left.
func (s *shelf) add(id string, fill func(dir string) error) error {
	staging, err := s.stage()
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging) //nolint:errcheck // the next start sweeps it
	if err := cmp.Or(fill(staging), s.remove(id)); err != nil {
		return err
	}
	return fsutil.Rename(staging, s.path(id))
}

func (s *shelf) remove(id string) error { return s.change(id, os.RemoveAll) }

// use expands the snapshot first, if need be: its memory too, if that is wanted.
func (s *shelf) use(id string, withMemory bool, read func(dir string) error) error {
	lock, drop := s.lockOf(id)
	defer drop()
	for {
		lock.RLock()
		if !fsutil.Exists(s.path(id)) {
			lock.RUnlock()
			return errMissingFiles
		} else if len(compressedFiles(s.path(id), withMemory)) == 0 {
			defer lock.RUnlock()
			return read(s.path(id))
		}
		lock.RUnlock()
		if err := s.change(id, func(dir string) error { return expand(dir, withMemory) }); err != nil {
			return err
		}
	}
}

func (s *shelf) describe(id string) SnapshotFacts {
	facts := SnapshotFacts{HasMemory: runtime.Suspended(s.path(id))}
	if !fsutil.Exists(s.path(id)) {
		facts.Failure = errMissingFiles
	}
	eachFile(s.path(id), func(path string, info fs.FileInfo) {
		facts.Compressed = facts.Compressed || strings.HasSuffix(path, compressedSuffix)
		facts.OwnBytes += ownBytes(info)
	})
	return facts
}

func ownBytes(info fs.FileInfo) int64 {
	if stat := info.Sys().(*syscall.Stat_t); info.Mode().IsRegular() && stat.Nlink == 1 {
		return diskBytes(stat)
	}
	return 0
}

// compress leaves the files that have other names, since a compressed copy of those would only take more room.
func (s *shelf) compress(ctx context.Context, id string) error {
	return s.change(id, func(dir string) error {
		if !fsutil.Exists(dir) {
			return errMissingFiles
		}
		err := microvm.DropCaches(dir)
		eachFile(dir, func(path string, info fs.FileInfo) {
			if err = cmp.Or(err, context.Cause(ctx)); err != nil || ownBytes(info) < minCompressedBytes || strings.HasSuffix(path, compressedSuffix) {
				return
			}
			if err = fsutil.Compress(path, path+compressedSuffix); err == nil {
				err = os.Remove(path)
			}
		})
		return err
	})
}

func compressedFiles(dir string, withMemory bool) (paths []string) {
	eachFile(dir, func(path string, _ fs.FileInfo) {
		if strings.HasSuffix(path, compressedSuffix) && (withMemory || !isMemory(path)) {
			paths = append(paths, path)
		}
	})
	return paths
}

func isMemory(path string) bool { return filepath.Base(filepath.Dir(path)) == runtime.SnapshotFolder }

func expand(dir string, withMemory bool) (err error) {
	for _, path := range compressedFiles(dir, withMemory) {
		if plain := strings.TrimSuffix(path, compressedSuffix); !fsutil.Exists(plain) {
			err = fsutil.Expand(path, plain)
		}
		if err != nil && isMemory(path) {
			return snapshotNotRestorable(dir, err)
		} else if err != nil && !lacksRoom(err) {
			return errs.New(errs.Precondition, "cannot expand the snapshot's %s: %v", filepath.Base(path), withoutFolder(dir, err))
		} else if err != nil {
			return err
		} else if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// sweep removes what a crash has left half made, and returns the IDs of the rest.
func (s *shelf) sweep() (ids []string, err error) {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), fsutil.TempPrefix) {
			ids = append(ids, entry.Name())
		}
	}
	eachFile(s.dir, func(path string, info fs.FileInfo) {
		if strings.HasPrefix(info.Name(), fsutil.TempPrefix) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	})
	return ids, err
}
