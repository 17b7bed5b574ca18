package image

import (
	"errors"
	"hash/maphash"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// A layer deletes what lower ones hold by entries with these names, of any type.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

var namelessWhiteouts = []string{whiteoutPrefix, whiteoutPrefix + ".", whiteoutPrefix + ".."}

// isWhiteout is also true of all that is under such a name, where AUFS kept notes of its own.
func isWhiteout(name string) bool { return strings.Contains("/"+name, "/"+whiteoutPrefix) }

// whiteOut follows no link. Some builders list the former content of a folder that has become a link, and that must not
// delete the files where the link leads.
func (t *tree) whiteOut(name string) error {
	parent, base := path.Split(path.Clean("/" + name))
	if isWhiteout(parent) {
		return nil
	}
	dir := t.root
	for element := range strings.FieldsFuncSeq(parent, func(r rune) bool { return r == '/' }) {
		dir = filepath.Join(dir, element)
		info, err := os.Lstat(dir)
		if errors.Is(err, fs.ErrNotExist) {
			err = t.addFolder(dir, impliedFolder)
		} else if err == nil && !info.IsDir() {
			return nil
		}
		if err != nil {
			return err
		}
	}
	t.markFresh(dir)
	if base == opaqueMarker {
		return t.removeLowerIn(dir)
	}
	return t.removeLower(filepath.Join(dir, strings.TrimPrefix(base, whiteoutPrefix)))
}

// removeLower spares the current layer's entries, which may come before its whiteouts.
func (t *tree) removeLower(target string) error {
	if !t.fresh[maphash.String(t.seed, target)] {
		return os.RemoveAll(target)
	}
	if info, err := os.Lstat(target); err == nil && info.IsDir() {
		return t.removeLowerIn(target)
	}
	return nil
}

func (t *tree) removeLowerIn(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := t.removeLower(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) markFresh(target string) {
	for ; target != t.root; target = filepath.Dir(target) {
		key := maphash.String(t.seed, target)
		if t.fresh[key] {
			return
		}
		t.fresh[key] = true
	}
}
