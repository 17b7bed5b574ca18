package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// ShareTree is Share for a file, or for all that is in a folder and is whole. It passes over what does not exist, or no longer does.
func ShareTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		target := to + path[len(from):]
		switch {
		case path == from && errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case path != from && strings.HasPrefix(entry.Name(), TempPrefix) && entry.IsDir():
			return fs.SkipDir
		case path != from && strings.HasPrefix(entry.Name(), TempPrefix):
			return nil
		case entry.IsDir():
			return os.MkdirAll(target, 0o700)
		case entry.Type()&fs.ModeSymlink != 0: // as an operator may make of a key
			if path, err = filepath.EvalSymlinks(path); err != nil {
				return err
			}
		}
		if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
			return err
		}
		if err := Share(path, target); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}
