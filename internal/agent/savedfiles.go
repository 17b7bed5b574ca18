package agent

import (
	"bufio"
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	pageBytes  = 4096
	chunkBytes = 256 << 10
)

// savedEntry is one name in an overlay's upper folder, whiteouts included. The saved files are a gob stream of these: a
// file's savedChunks follow it, and a folder's entries follow it, each up to an empty one. A stopped sandbox must start in
// every later release, so both only gain fields. tar would do, but Go cannot write one with holes.
type savedEntry struct {
	Name           string
	Mode, UID, GID uint32
	Device         uint64
	SizeBytes      int64
	AccessedNano   int64
	ModifiedNano   int64
	Target         string // of a symbolic link
	SameAs         string // the path of an earlier name of the same file
	Attributes     map[string][]byte
}

type savedChunk struct {
	Offset int64
	Data   []byte
}

// at is a short path to a name in an open folder, however deep that is.
func at(folder *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), name)
}

func openAt(folder *os.File, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(int(folder.Fd()), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

type saver struct {
	ctx    context.Context
	out    *gob.Encoder
	buffer []byte
	linked map[uint64]string // the first path of each inode that has several
}

func saveFiles(ctx context.Context, w io.Writer, root *os.File) error {
	buffered := bufio.NewWriterSize(w, chunkBytes)
	s := &saver{ctx: ctx, out: gob.NewEncoder(buffered), buffer: make([]byte, chunkBytes), linked: map[uint64]string{}}
	return errors.Join(s.save(root, ".", "."), buffered.Flush())
}

func (s *saver) save(folder *os.File, name, fullName string) error {
	entry, file, err := s.open(folder, name, fullName)
	if file != nil {
		defer file.Close()
	}
	if err != nil {
		return &os.PathError{Op: "save", Path: fullName, Err: err}
	}
	kind := entry.Mode & unix.S_IFMT
	if kind == unix.S_IFSOCK {
		return nil // nothing will listen there, and gVisor cannot make one without binding it
	}
	if err := s.out.Encode(entry); err != nil || file == nil {
		return err
	}
	if kind == unix.S_IFREG {
		return s.saveContent(file, entry.SizeBytes)
	}
	names, err := file.Readdirnames(0)
	for i := 0; i < len(names) && err == nil; i++ {
		err = s.save(file, names[i], path.Join(fullName, names[i]))
	}
	if err != nil {
		return err
	}
	return s.out.Encode(savedEntry{})
}

// open describes a name, and opens it if it has content to save.
func (s *saver) open(folder *os.File, name, fullName string) (entry savedEntry, file *os.File, err error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(int(folder.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return entry, nil, err
	}
	entry = savedEntry{
		Name: name, Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid, Device: stat.Rdev, SizeBytes: stat.Size,
		AccessedNano: stat.Atim.Nano(), ModifiedNano: stat.Mtim.Nano(),
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFLNK:
		n, err := unix.Readlinkat(int(folder.Fd()), name, s.buffer[:unix.PathMax])
		entry.Target = string(s.buffer[:max(n, 0)])
		return entry, nil, err
	case kind == unix.S_IFREG && stat.Nlink > 1:
		if entry.SameAs = s.linked[stat.Ino]; entry.SameAs != "" {
			return entry, nil, nil
		}
		s.linked[stat.Ino] = fullName
	case kind != unix.S_IFREG && kind != unix.S_IFDIR:
		return entry, nil, nil
	}
	if file, err = openAt(folder, name, unix.O_RDONLY); err == nil {
		entry.Attributes, err = s.attributes(int(file.Fd()))
	}
	return entry, file, err
}

func (s *saver) attributes(fd int) (map[string][]byte, error) {
	const maxBytes = 64 << 10
	n, err := unix.Flistxattr(fd, s.buffer[:maxBytes])
	if err != nil || n == 0 {
		return nil, err
	}
	attributes := map[string][]byte{}
	for name := range strings.SplitSeq(string(s.buffer[:n-1]), "\x00") {
		if n, err = unix.Fgetxattr(fd, name, s.buffer[:maxBytes]); err != nil {
			return nil, err
		}
		attributes[name] = bytes.Clone(s.buffer[:n])
	}
	return attributes, nil
}

// saveContent leaves out pages of zeros, so that the files never need more of the disk than they had.
func (s *saver) saveContent(file *os.File, sizeBytes int64) error {
	var zeros [pageBytes]byte
	for offset := int64(0); offset < sizeBytes; offset += chunkBytes {
		n, err := file.ReadAt(s.buffer[:min(chunkBytes, sizeBytes-offset)], offset)
		if err != nil && err != io.EOF {
			return err
		} else if err := s.ctx.Err(); err != nil {
			return err // gVisor does not say where holes are, and to read a vast one could take days
		}
		for start, end := 0, 0; start < n; start = end + pageBytes {
			for end = start; end < n && !bytes.HasPrefix(zeros[:], s.buffer[end:min(n, end+pageBytes)]); {
				end += pageBytes
			}
			if end == start {
				continue
			}
			if err := s.out.Encode(savedChunk{offset + int64(start), s.buffer[start:min(n, end)]}); err != nil {
				return err
			}
		}
	}
	return s.out.Encode(savedChunk{})
}

type loader struct {
	in     *gob.Decoder
	root   *os.File
	buffer []byte
}

// loadFiles fills an empty folder. An empty file is a blank disk.
func loadFiles(path string, root *os.File) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	in := bufio.NewReaderSize(file, 4*chunkBytes)
	if _, err := in.Peek(1); err == io.EOF {
		return nil
	}
	l := &loader{in: gob.NewDecoder(in), root: root, buffer: make([]byte, chunkBytes)}
	_, err = l.loadNext(root)
	return err
}

// loadNext reports whether the folder had another entry.
func (l *loader) loadNext(folder *os.File) (bool, error) {
	var e savedEntry
	if err := l.in.Decode(&e); err != nil || e.Name == "" {
		return false, err
	}
	if e.SameAs != "" {
		return true, l.link(e.SameAs, folder, e.Name)
	}
	fd, kind := int(folder.Fd()), e.Mode&unix.S_IFMT
	var err error
	switch kind {
	case unix.S_IFDIR:
		err = l.loadFolder(folder, e.Name)
	case unix.S_IFREG:
		err = l.loadContent(folder, e)
	case unix.S_IFLNK:
		err = unix.Symlinkat(e.Target, fd, e.Name)
	default:
		err = unix.Mknodat(fd, e.Name, e.Mode, int(e.Device))
	}
	// The owner comes first, since changing it clears setuid bits and capabilities.
	err = errors.Join(err, unix.Fchownat(fd, e.Name, int(e.UID), int(e.GID), unix.AT_SYMLINK_NOFOLLOW))
	if kind != unix.S_IFLNK {
		err = errors.Join(err, unix.Fchmodat(fd, e.Name, e.Mode&^unix.S_IFMT, 0))
	}
	for name, value := range e.Attributes {
		err = errors.Join(err, unix.Lsetxattr(at(folder, e.Name), name, value, 0))
	}
	times := []unix.Timespec{unix.NsecToTimespec(e.AccessedNano), unix.NsecToTimespec(e.ModifiedNano)}
	if err = errors.Join(err, unix.UtimesNanoAt(fd, e.Name, times, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return false, fmt.Errorf("%s: %w", e.Name, err)
	}
	return true, nil
}

// link walks to the first name folder by folder, since its path may be longer than a system call takes.
func (l *loader) link(first string, folder *os.File, name string) error {
	from, parts := l.root, strings.Split(first, "/")
	for _, part := range parts[:len(parts)-1] {
		next, err := openAt(from, part, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer next.Close()
		from = next
	}
	return unix.Linkat(int(from.Fd()), parts[len(parts)-1], int(folder.Fd()), name, 0)
}

func (l *loader) loadFolder(parent *os.File, name string) error {
	if name != "." {
		if err := unix.Mkdirat(int(parent.Fd()), name, 0o700); err != nil {
			return err
		}
	}
	folder, err := openAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer folder.Close()
	for more := true; more && err == nil; {
		more, err = l.loadNext(folder)
	}
	return err
}

func (l *loader) loadContent(folder *os.File, e savedEntry) error {
	file, err := openAt(folder, e.Name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		chunk := savedChunk{Data: l.buffer[:0]}
		if err := l.in.Decode(&chunk); err != nil {
			return err
		} else if len(chunk.Data) == 0 {
			return file.Truncate(e.SizeBytes)
		}
		if _, err := file.WriteAt(chunk.Data, chunk.Offset); err != nil {
			return err
		}
	}
}
