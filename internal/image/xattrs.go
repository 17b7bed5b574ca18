package image

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// xattrManifest is where a root image lists its files' extended attributes, as {"/path": {"name": "<base64>"}}, for
	// the agent to set at boot. gVisor cannot open a file of the image that has one.
	xattrManifest = ".hutch-xattrs.json"

	maxXattrManifestBytes = 16 << 20
	maxXattrBytes         = 64 << 10 // Linux's limit for a value, and for a file's list of names
)

// writeXattrManifest reads the attributes back from the tree, where links, replacements and whiteouts have had their effect.
func (t *tree) writeXattrManifest() error {
	file := filepath.Join(t.root, xattrManifest)
	if err := os.RemoveAll(file); err != nil {
		return err
	}
	found, err := t.readXattrs()
	if err != nil {
		return err
	}
	if len(found) > 0 {
		data, err := json.Marshal(found)
		if err != nil {
			return err
		}
		if len(data) > maxXattrManifestBytes {
			return tooManyXattrs()
		}
		if err := os.WriteFile(file, data, 0o400); err != nil {
			return err
		}
		// This undoes what the root's default ACL and group gave the file, and fixes its time.
		_ = unix.Removexattr(file, "system.posix_acl_access")
		plain := *impliedFolder
		plain.Mode = 0o400
		if err := setAttributes(file, &plain); err != nil {
			return err
		}
	}
	return setAttributes(t.root, cmp.Or(t.folders[t.root], impliedFolder))
}

func (t *tree) readXattrs() (map[string]map[string][]byte, error) {
	if len(t.xattrNames) == 0 {
		return nil, nil
	}
	found, buffer, spare := map[string]map[string][]byte{}, make([]byte, maxXattrBytes), maxXattrManifestBytes
	return found, filepath.WalkDir(t.root, func(file string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		n, err := unix.Llistxattr(file, buffer)
		if err != nil {
			return err
		}
		guestPath := cmp.Or(strings.TrimPrefix(file, t.root), "/")
		for name := range strings.SplitSeq(string(buffer[:n]), "\x00") {
			if !t.xattrNames[name] {
				continue // The host's security modules add their own.
			}
			if !utf8.ValidString(guestPath) || !utf8.ValidString(name) {
				return errs.New(errs.Invalid, "%.200q has an extended attribute, and one of their names is not UTF-8: rename it", guestPath)
			}
			n, err := unix.Lgetxattr(file, name, buffer)
			if err != nil {
				return err
			}
			if spare -= len(guestPath) + len(name) + n; spare < 0 {
				return tooManyXattrs()
			}
			if found[guestPath] == nil {
				found[guestPath] = map[string][]byte{}
			}
			found[guestPath][name] = append([]byte{}, buffer[:n]...)
		}
		return nil
	})
}

func tooManyXattrs() error {
	return errs.New(errs.TooLarge, "the image has over %d MiB of extended attributes: remove some", maxXattrManifestBytes>>20)
}
