package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	// imageFormat is in each cached image's name. Raise it when the same layers should give another image.
	imageFormat = 2
	imageUUID   = "68757463-6800-4000-8000-726f6f746673"

	maxToolOutputBytes = 2000
)

// RootImage returns the path of a template's read-only EROFS image, which it builds on first use. However many
// goroutines or processes ask, one builds. Templates with the same layers share an image.
func (s *Store) RootImage(ctx context.Context, t Template) (path string, err error) {
	if path = s.imagePath(t); fsutil.Exists(path) {
		return path, nil
	}
	if err := s.UseRootImage(ctx, t, func(string) error { return nil }); err != nil {
		return "", err
	}
	return path, nil
}

// UseRootImage is RootImage, and keeps the image from being removed while use runs, which should link to it.
func (s *Store) UseRootImage(ctx context.Context, t Template, use func(path string) error) error {
	path := s.imagePath(t)
	unlock, err := s.lock(ctx, filepath.Base(path))
	if err != nil {
		return err
	}
	defer unlock()
	if !fsutil.Exists(path) {
		if err := s.buildImage(ctx, t, path); err != nil {
			return explainHostError(err)
		}
	}
	return use(path)
}

// RootImages returns the paths of those that are built.
func (s *Store) RootImages() (paths []string, err error) {
	entries, err := s.list("images")
	for _, entry := range entries {
		paths = append(paths, filepath.Join(s.dir, "images", entry.Name()))
	}
	return paths, err
}

// RemoveRootImage takes one of those paths, and leaves it alone during UseRootImage.
func (s *Store) RemoveRootImage(path string) error { return s.ifUnused(path, os.Remove) }

func (s *Store) ifUnused(image string, act func(path string) error) error {
	lock := s.lockPath(filepath.Base(image))
	if err := makeParent(lock); err != nil {
		return err
	}
	unlock, err := fsutil.TryLock(lock)
	if errors.Is(err, fsutil.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	if err := act(image); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// HasRootImage reports whether RootImage would return at once.
func (s *Store) HasRootImage(t Template) bool { return fsutil.Exists(s.imagePath(t)) }

func (s *Store) imagePath(t Template) string {
	layers := digestOf([]byte(strings.Join(t.Layers, "\n")))
	return s.pathOf("images", layers, fmt.Sprintf(".v%d.erofs", imageFormat))
}

func (s *Store) buildImage(ctx context.Context, t Template, path string) error {
	mkfs, err := exec.LookPath("mkfs.erofs")
	if err != nil {
		return errs.New(errs.Precondition, "mkfs.erofs is not on PATH: install the package erofs-utils")
	}
	dir, remove, err := s.scratch(ctx)
	if err != nil {
		return err
	}
	defer remove()
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	files, err := newTree(filepath.Join(dir, "root"))
	if err != nil {
		return err
	}
	for _, layer := range t.Layers {
		if err := s.ReadLayer(ctx, layer, files.unpack); err != nil {
			return err
		}
	}
	if err := files.finish(); err != nil {
		return err
	}
	built := filepath.Join(dir, "image")
	if err := makeEROFS(ctx, mkfs, files.root, built); err != nil {
		return err
	} else if err := undate(built); err != nil {
		return err
	}
	// A VMM may run as any user, and opens the image through a hard link.
	if err := os.Chmod(built, 0o444); err != nil {
		return err
	}
	return publish(built, path)
}

// undate clears the time of its making from an image's superblock, and the checksum over that. Nodes then build the same bytes, which a
// bucket stores once. No file depends on that time, since all inodes are extended.
func undate(image string) error {
	const superblock, checksum, features, hasChecksum, builtAt, builtAtEnd = 1024, 4, 8, 1, 24, 36
	file, err := os.OpenFile(image, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	var start [builtAtEnd]byte
	if _, err = file.ReadAt(start[:], superblock); err == nil {
		clear(start[checksum:features])
		clear(start[builtAt:])
		start[features] &^= hasChecksum
		_, err = file.WriteAt(start[:], superblock)
	}
	return errors.Join(err, file.Close())
}

func makeEROFS(ctx context.Context, mkfs, root, image string) error {
	// gVisor cannot map inline data, nor open a file that has an extended attribute. Only extended inodes have a time of
	// their own, which .pyc files are checked by.
	cmd := exec.CommandContext(ctx, mkfs, "-d1", "-U", imageUUID, "-E", "noinline_data,force-inode-extended", "-x", "-1",
		image, root)
	cmd.Env = []string{"LC_ALL=C"} // An inherited SOURCE_DATE_EPOCH would change file times.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// The signal comes when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	output, err := cmd.CombinedOutput()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		return nil
	case bytes.Contains(output, []byte("No space left on device")):
		err = syscall.ENOSPC
	}
	output = output[max(0, len(output)-maxToolOutputBytes):]
	return fmt.Errorf("mkfs.erofs: %w: %s", err, bytes.TrimSpace(output))
}
