package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// maxLinks is how many symbolic links Linux follows in one path.
	maxLinks = 40

	// maxFolderBytes bounds the memory of tree.folders, and so their number, to about a million. A layer's limits do
	// not, since one entry can imply two thousand folders.
	maxFolderBytes = 512 << 20
	folderBytes    = 400 // a header and its place in the map, without their strings
	recordBytes    = 64  // likewise for a PAX record
)

// tree unpacks archives into a folder that nothing else changes meanwhile.
//
// It stays inside by one rule: the kernel never follows a link. resolve follows those in an entry's folders itself,
// as the guest would, and no call follows the last element of a path.
type tree struct {
	root    string
	folders map[string]*tar.Header // by host path; applied last, since filling a folder changes its time
	buffer  []byte

	// fresh holds the paths that the current layer has added, and their folders. Hashes keep its size apart from theirs.
	fresh      map[uint64]bool
	seed       maphash.Seed
	xattrNames map[string]bool // all that any entry has

	spareBytes     int   // what remains of maxFolderBytes
	spareFileBytes int64 // what remains of MaxTemplateBytes
}

// impliedFolder describes a folder that an archive uses but does not list.
var impliedFolder = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}

// newTree creates root, whose parent must be closed to other users: it will hold devices and setuid programs.
func newTree(root string) (*tree, error) {
	if err := os.Mkdir(root, 0o700); err != nil {
		return nil, err
	}
	// The host's default ACL, if there is one, would pass to every file.
	_ = unix.Removexattr(root, "system.posix_acl_default")
	_ = unix.Removexattr(root, "system.posix_acl_access")
	return &tree{
		root: filepath.Clean(root), folders: map[string]*tar.Header{}, buffer: make([]byte, bufferBytes),
		seed: maphash.MakeSeed(), xattrNames: map[string]bool{},
		spareBytes: maxFolderBytes, spareFileBytes: MaxTemplateBytes,
	}, nil
}

// unpack lays one layer over the earlier ones.
func (t *tree) unpack(r io.Reader) error {
	t.fresh = map[uint64]bool{}
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := checkEntry(header); err != nil {
			return err
		}
		if t.spareFileBytes -= max(header.Size, 0); t.spareFileBytes < 0 {
			return errs.New(errs.TooLarge, "the layers together expand past %d GiB: make the image smaller", MaxTemplateBytes>>30)
		}
		if err := t.add(header, archive); err != nil {
			return explainEntryError(header, err)
		}
	}
}

// finish completes the tree, after its last layer.
func (t *tree) finish() error {
	if err := t.finishFolders(); err != nil {
		return err
	}
	return t.writeXattrManifest()
}

// finishFolders gives the folders their attributes. It walks the tree because a recorded path may by now cross a link.
func (t *tree) finishFolders() error {
	return filepath.WalkDir(t.root, func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		header, listed := t.folders[dir]
		if !listed {
			header = impliedFolder
		}
		if err := setAttributes(dir, header); err != nil {
			return explainEntryError(header, err)
		}
		return nil
	})
}

func (t *tree) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if isWhiteout(header.Name) {
		return t.whiteOut(header.Name)
	}
	target, err := t.resolve(header.Name)
	if err != nil {
		return err
	}
	t.markFresh(target)
	for name := range xattrsOf(header) {
		t.xattrNames[strings.Clone(name)] = true
	}
	switch {
	case header.Typeflag == tar.TypeDir:
		return t.addFolder(target, header)
	// A tool that links equal files may link an empty one to a whiteout. That becomes a file below.
	case header.Typeflag == tar.TypeLink && !isWhiteout(header.Linkname):
		return t.addHardLink(target, header.Linkname)
	}
	if err := os.RemoveAll(target); err != nil {
		return err
	}
	device := int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor)))
	switch header.Typeflag {
	case tar.TypeSymlink:
		err = unix.Symlink(header.Linkname, target)
	case tar.TypeChar:
		err = unix.Mknod(target, unix.S_IFCHR, device)
	case tar.TypeBlock:
		err = unix.Mknod(target, unix.S_IFBLK, device)
	case tar.TypeFifo:
		err = unix.Mkfifo(target, 0)
	default:
		err = t.writeFile(target, content)
	}
	if err != nil {
		return err
	}
	return setAttributes(target, header)
}

func (t *tree) addFolder(target string, header *tar.Header) error {
	if err := t.remember(target, header); err != nil {
		return err
	}
	if info, err := os.Lstat(target); err == nil && info.IsDir() {
		return nil
	}
	if err := os.RemoveAll(target); err != nil {
		return err
	}
	return os.Mkdir(target, 0o700)
}

// remember keeps what finish needs. It copies strings, since each may be a slice of a far larger PAX header.
func (t *tree) remember(dir string, header *tar.Header) error {
	kept := &tar.Header{
		Typeflag: tar.TypeDir, Name: strings.Clone(header.Name), Mode: header.Mode, Uid: header.Uid, Gid: header.Gid,
		ModTime: header.ModTime, PAXRecords: map[string]string{},
	}
	t.spareBytes -= folderBytes + len(dir) + len(kept.Name)
	for key, value := range header.PAXRecords {
		kept.PAXRecords[strings.Clone(key)] = strings.Clone(value)
		t.spareBytes -= recordBytes + len(key) + len(value)
	}
	if t.spareBytes < 0 {
		return errs.New(errs.TooLarge, "the archive has too many folders: make it smaller")
	}
	t.folders[dir] = kept
	return nil
}

func (t *tree) addHardLink(target, linkname string) error {
	source, err := t.resolve(linkname)
	if err != nil {
		return err
	}
	if info, err := os.Lstat(source); err != nil || info.IsDir() {
		return fmt.Errorf("it links to %.200q, which is not an earlier file: %w", linkname, unix.ENOENT)
	}
	if source == target {
		return nil // GNU tar writes this for a file that it was given twice.
	}
	if err := os.RemoveAll(target); err != nil {
		return err
	}
	return unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, target, 0)
}

func (t *tree) writeFile(target string, content io.Reader) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Hiding the file's ReadFrom makes the copy use the shared buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, t.buffer)
	return errors.Join(err, file.Close())
}

// resolve returns the host path of an entry, of which only the last element may be a link. It makes missing folders.
func (t *tree) resolve(name string) (string, error) {
	parent, base := path.Split(path.Clean("/" + name))
	dir, pending, links := t.root, strings.Split(parent, "/"), 0
	for len(pending) > 0 {
		element := pending[0]
		pending = pending[1:]
		if element == "" || element == "." || element == ".." && dir == t.root {
			continue
		}
		next := filepath.Join(dir, element)
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			if err := t.addFolder(next, impliedFolder); err != nil {
				return "", err
			}
			dir = next
		case err != nil:
			return "", err
		case info.IsDir():
			dir = next
		case info.Mode()&fs.ModeSymlink == 0:
			return "", unix.ENOTDIR
		default:
			if links++; links > maxLinks {
				return "", unix.ELOOP
			}
			link, err := os.Readlink(next)
			if err != nil {
				return "", err
			}
			if path.IsAbs(link) {
				dir = t.root
			}
			pending = append(strings.Split(link, "/"), pending...)
		}
	}
	return filepath.Join(dir, base), nil
}

// explainEntryError tells the archive's faults from the host's.
func explainEntryError(header *tar.Header, err error) error {
	for _, fault := range []error{
		unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.EINVAL, unix.ERANGE, unix.E2BIG, unix.EMLINK,
	} {
		if errors.Is(err, fault) {
			return badEntry(header, fmt.Errorf("cannot be unpacked (%w)", err))
		}
	}
	return fmt.Errorf("unpack %.200q: %w", header.Name, err)
}
