// Package fsutil has the file operations that must survive a crash, keep holes, or work on long paths.
package fsutil

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// TempPrefix starts the name of what is not whole yet.
const TempPrefix = ".tmp-"

// WriteAtomic replaces path, durably, with what fill writes. A reader sees the old file or the whole new one.
func WriteAtomic(path string, mode os.FileMode, fill func(io.Writer) error) error {
	return replace(path, mode, func(file *os.File) error { return fill(file) })
}

func replace(path string, mode os.FileMode, fill func(*os.File) error) (err error) {
	file, err := os.CreateTemp(filepath.Dir(path), TempPrefix+"*")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
			_ = os.Remove(file.Name())
		}
	}()
	if err := fill(file); err != nil {
		return err
	}
	if err := errors.Join(file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	return Rename(file.Name(), path)
}

// WriteFile is WriteAtomic for bytes at hand.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	return WriteAtomic(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteJSON is WriteAtomic for a value, as indented JSON that only its owner can read.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}

// ReadJSON decodes the file at path into value.
func ReadJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// Rename renames, and returns once the new name is on disk.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// Sync flushes files or folders to disk.
func Sync(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// SyncTree flushes a folder, all that is in it, and its own name.
func SyncTree(dir string) error {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		return Sync(path)
	})
	return errors.Join(err, Sync(filepath.Dir(dir)))
}

// BootID changes whenever what was not synced may have been lost. It is empty if the host does not say.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// Exists reports whether anything has that name.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
