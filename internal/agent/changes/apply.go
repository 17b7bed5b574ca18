package changes

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

var nodeTypes = map[byte]uint32{tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO}

// Apply unpacks a layer in which each entry comes after its folders, and reads it to its end. The mark is lost.
//
// It makes no effort to stay within the folder: in a guest that is the root.
func (t *Tracker) Apply(layer io.Reader) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.marked = false
	u := unpacker{root: t.root, mounts: t.mounts(), archive: tar.NewReader(layer), buffer: make([]byte, wire.MaxDataBytes)}
	var folders []*tar.Header
	for {
		header, err := u.archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if header.Name = path.Join("/", header.Name); u.hidden(header.Name) {
			continue
		}
		if err := u.add(header); err != nil {
			return fmt.Errorf("write %.200q: %w", header.Name, err)
		}
		if header.Typeflag == tar.TypeDir {
			folders = append(folders, header)
		}
	}
	// Last, since filling a folder changes its time.
	for _, header := range folders {
		if err := setAttributes(t.root+header.Name, header); err != nil {
			return fmt.Errorf("write %.200q: %w", header.Name, err)
		}
	}
	_, err := io.Copy(io.Discard, layer)
	return err
}

type unpacker struct {
	root    string
	mounts  map[string]bool
	archive *tar.Reader
	buffer  []byte
}

// hidden reports whether a mount covers a path, as it would if the layer were part of the image.
func (u unpacker) hidden(name string) bool {
	return name != "/" && (u.mounts[name] || u.hidden(path.Dir(name)))
}

func (u unpacker) add(header *tar.Header) (err error) {
	target := u.root + header.Name
	dir, base := path.Split(target)
	if deleted, isWhiteout := strings.CutPrefix(base, wire.WhiteoutPrefix); isWhiteout {
		return os.RemoveAll(dir + deleted)
	}
	if info, err := os.Lstat(target); err == nil {
		if info.IsDir() && header.Typeflag == tar.TypeDir {
			return nil
		} else if err := os.RemoveAll(target); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return os.Mkdir(target, 0o700)
	case tar.TypeLink:
		return os.Link(u.root+path.Join("/", header.Linkname), target)
	case tar.TypeSymlink:
		err = os.Symlink(header.Linkname, target)
	case tar.TypeReg:
		err = u.writeFile(target)
	default:
		err = unix.Mknod(target, nodeTypes[header.Typeflag], int(unix.Mkdev(uint32(header.Devmajor), uint32(header.Devminor))))
	}
	if err != nil {
		return err
	}
	return setAttributes(target, header)
}

func (u unpacker) writeFile(target string) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Hiding the file's ReadFrom makes the copy use the shared buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, u.archive, u.buffer)
	return errors.Join(err, file.Close())
}

func setAttributes(target string, header *tar.Header) error {
	// A change of owner clears setuid bits and capabilities, so it comes first.
	if err := unix.Lchown(target, header.Uid, header.Gid); err != nil {
		return err
	}
	if header.Typeflag != tar.TypeSymlink {
		if err := unix.Chmod(target, uint32(header.Mode&0o7777)); err != nil {
			return err
		}
	}
	for key, value := range header.PAXRecords {
		if name, isXattr := strings.CutPrefix(key, xattrRecord); isXattr {
			// What this guest cannot hold is still in the layer.
			if err := unix.Lsetxattr(target, name, []byte(value), 0); errors.Is(err, unix.ENOSPC) {
				return err
			}
		}
	}
	modified := unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(unix.AT_FDCWD, target, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}
