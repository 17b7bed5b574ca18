// Package document keeps small files by name: in a folder, or for a cluster in its database.
package document

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Set is safe for use by several processes. A name is a relative path.
type Set interface {
	// Read fails with fs.ErrNotExist for one that is missing.
	Read(name string) ([]byte, error)
	// Change replaces one, durably, with what edit makes of it. edit gets nil if there is none, and returns nil to leave it. It may be
	// called again, and must not use the set.
	Change(name string, edit func(old []byte) ([]byte, error)) error
	// Remove passes over one that is missing.
	Remove(name string) error
	// List returns the last parts of the names that are directly in a folder, in order.
	List(folder string) ([]string, error)
}

// Write replaces a document, whatever it held.
func Write(s Set, name string, content []byte) error {
	return s.Change(name, func([]byte) ([]byte, error) { return content, nil })
}

// JSON gives a value the form that fsutil.WriteJSON does.
func JSON(value any) ([]byte, error) {
	data, err := json.MarshalIndent(value, "", "  ")
	return append(data, '\n'), err
}

// Dated is a Set that knows when each document was last written.
type Dated interface {
	Set
	// Before is List, of those that were last written before a time.
	Before(folder string, t time.Time) ([]string, error)
	// RemoveBefore is Remove, unless the document has been written since a time.
	RemoveBefore(name string, t time.Time) error
	// WrittenAt is zero if that cannot be told.
	WrittenAt(name string) time.Time
}

// Folder is the Set of the files below a path.
type Folder string

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// Read implements Set.
func (f Folder) Read(name string) ([]byte, error) { return os.ReadFile(f.path(name)) }

// Change implements Set.
func (f Folder) Change(name string, edit func([]byte) ([]byte, error)) error {
	unlock, err := f.lock()
	if err != nil {
		return err
	}
	defer unlock()
	old, err := f.Read(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	content, err := edit(old)
	if err != nil || content == nil {
		return err
	} else if err := os.MkdirAll(filepath.Dir(f.path(name)), 0o700); err != nil {
		return err
	}
	return fsutil.WriteFile(f.path(name), content, 0o600)
}

func (f Folder) lock() (unlock func(), err error) {
	made := os.MkdirAll(f.path("locks"), 0o700)
	unlock, err = fsutil.Lock(f.path("locks/documents"))
	return unlock, cmp.Or(made, err)
}

// Remove implements Set.
func (f Folder) Remove(name string) error {
	unlock, err := f.lock()
	if err != nil {
		return err
	}
	defer unlock()
	return os.RemoveAll(f.path(name))
}

// List implements Set.
func (f Folder) List(folder string) (names []string, err error) {
	entries, err := os.ReadDir(f.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range slices.DeleteFunc(entries, fs.DirEntry.IsDir) {
		if !strings.HasPrefix(entry.Name(), fsutil.TempPrefix) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}
