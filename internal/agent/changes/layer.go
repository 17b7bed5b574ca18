package changes

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	xattrRecord   = "SCHILY.xattr."
	maxXattrBytes = 64 << 10 // Linux's own, for a value and for a list of names
)

var entryTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

// layer is a tar that is being written. Each entry comes after its folders.
type layer struct {
	root    string
	archive *tar.Writer
	folders map[string]bool
	links   map[inode]string
	buffer  []byte
}

// inode has the time of change too, since the numbers of an overlay's layers may collide.
type inode struct {
	device, number uint64
	changed        unix.Timespec
}

func newLayer(root string, w io.Writer) *layer {
	return &layer{
		root: root, archive: tar.NewWriter(w), folders: map[string]bool{"/": true}, links: map[inode]string{},
		buffer: make([]byte, maxXattrBytes),
	}
}

func (l *layer) whiteout(dir, name string) error {
	if err := l.addFolder(dir); err != nil {
		return err
	}
	return l.archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(dir, wire.WhiteoutPrefix+name)[1:]})
}

func (l *layer) addFolder(dir string) error {
	if l.folders[dir] {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Lstat(l.root+dir, &stat); err != nil {
		return err
	}
	return l.add(dir, &stat)
}

func (l *layer) add(name string, stat *unix.Stat_t) error {
	if strings.HasPrefix(path.Base(name), wire.WhiteoutPrefix) {
		return fmt.Errorf("a layer cannot hold %.200q, since a name that starts with %s marks a deletion", name, wire.WhiteoutPrefix)
	}
	if err := l.addFolder(path.Dir(name)); err != nil {
		return err
	}
	header, err := l.describe(name, stat)
	if err == nil {
		err = l.archive.WriteHeader(header)
	}
	if err == nil && header.Size > 0 {
		err = l.copyContent(name)
	}
	if err != nil {
		return fmt.Errorf("read %.200q: %w", name, err)
	}
	return nil
}

func (l *layer) describe(name string, stat *unix.Stat_t) (header *tar.Header, err error) {
	header = &tar.Header{
		// Any other format rounds the time, and Python would find every .pyc file stale.
		Format:   tar.FormatPAX,
		Typeflag: entryTypes[stat.Mode&unix.S_IFMT], Name: name[1:], Mode: int64(stat.Mode & 0o7777),
		Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Unix()),
	}
	if id := (inode{stat.Dev, stat.Ino, stat.Ctim}); header.Typeflag != tar.TypeDir && stat.Nlink > 1 {
		if first, seen := l.links[id]; seen {
			header.Typeflag, header.Linkname = tar.TypeLink, first
			return header, nil
		}
		l.links[id] = header.Name
	}
	switch header.Typeflag {
	case tar.TypeDir:
		header.Name, l.folders[name] = header.Name+"/", true
	case tar.TypeReg:
		header.Size = stat.Size
	case tar.TypeSymlink:
		header.Linkname, err = os.Readlink(l.root + name)
		return header, err
	case tar.TypeChar, tar.TypeBlock:
		header.Devmajor, header.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	}
	header.PAXRecords, err = l.xattrs(l.root + name)
	return header, err
}

func (l *layer) xattrs(file string) (map[string]string, error) {
	size, err := unix.Llistxattr(file, l.buffer)
	if errors.Is(err, unix.EOPNOTSUPP) || err == nil && size == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(l.buffer[:size-1]), "\x00") {
		// PAX has no way to write a name with "=".
		if strings.HasPrefix(name, "trusted.overlay.") || strings.Contains(name, "=") {
			continue
		}
		size, err := unix.Lgetxattr(file, name, l.buffer)
		if err != nil {
			return nil, fmt.Errorf("its attribute %s: %w", name, err)
		}
		records[xattrRecord+name] = string(l.buffer[:size])
	}
	return records, nil
}

func (l *layer) copyContent(name string) error {
	file, err := os.Open(l.root + name)
	if err != nil {
		return err
	}
	defer file.Close()
	// Hiding the file's WriteTo makes the copy use the shared buffer.
	if _, err := io.CopyBuffer(l.archive, struct{ io.Reader }{file}, l.buffer); err != nil {
		return err
	}
	return l.archive.Flush() // fails if the file has shrunk
}
