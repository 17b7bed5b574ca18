package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const paxXattrPrefix = "SCHILY.xattr."

// setAttributes gives the file at path, whose type is the header's, its owner, mode, extended attributes and time.
func setAttributes(path string, header *tar.Header) error {
	// A change of owner clears setuid bits and capabilities, so it comes first.
	if err := unix.Lchown(path, header.Uid, header.Gid); err != nil {
		return fmt.Errorf("set its owner: %w", err)
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(path, uint32(header.Mode&0o7777)); err != nil {
			return fmt.Errorf("set its mode: %w", err)
		}
	}
	for name, value := range xattrsOf(header) {
		if err := unix.Lsetxattr(path, name, []byte(value), 0); err != nil {
			return fmt.Errorf("set its attribute %s: %w", name, err)
		}
	}
	modified := unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// xattrsOf yields the extended attributes that an entry keeps, in order.
func xattrsOf(header *tar.Header) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for _, key := range slices.Sorted(maps.Keys(header.PAXRecords)) {
			name, ok := strings.CutPrefix(key, paxXattrPrefix)
			if ok && keepsXattr(header, name) && !yield(name, header.PAXRecords[key]) {
				return
			}
		}
	}
}

// keepsXattr leaves out what Linux cannot store, such as macOS's attributes, and SELinux's labels and overlayfs's notes,
// which belong to the machine that made the archive.
func keepsXattr(header *tar.Header, name string) bool {
	switch namespace, _, _ := strings.Cut(name, "."); namespace {
	case "user":
		return header.FileInfo().Mode().IsRegular() || header.Typeflag == tar.TypeDir
	case "system":
		return name == "system.posix_acl_access" && header.Typeflag != tar.TypeSymlink ||
			name == "system.posix_acl_default" && header.Typeflag == tar.TypeDir
	case "security", "trusted":
		return name != "security.selinux" && !strings.HasPrefix(name, "trusted.overlay.")
	}
	return false
}

// explainHostError adds the fix to the failures that an operator can cure.
func explainHostError(err error) error {
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return errs.New(errs.Exhausted, "the data folder's disk is full (%w): free some space", err)
	case errors.Is(err, unix.EPERM):
		return errs.New(errs.Precondition, "%w: run as root, which a template's owners and devices need", err)
	case errors.Is(err, unix.EOPNOTSUPP):
		return errs.New(errs.Precondition, "%w: put the data folder on a file system with extended attributes", err)
	}
	return err
}
