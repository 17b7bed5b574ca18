package tree

import (
	"archive/tar"
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// PartialPrefix starts the name of a file that is still being written.
	PartialPrefix = ".hutch-partial-"
	// MaxEntries bounds an archive.
	MaxEntries = 5_000_000

	maxNameBytes = 4096
	// maxTrailerBytes is far more than the padding that tar programs add.
	maxTrailerBytes = 1 << 20
)

var (
	// ErrBadArchive means that the fault is the archive's.
	ErrBadArchive = errors.New("bad archive")
	// ErrTooLarge means that the files have more than Options.MaxBytes.
	ErrTooLarge = errors.New("the files are larger than the limit")
)

func badArchive(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadArchive, fmt.Sprintf(format, args...))
}

// Options say how to unpack.
type Options struct {
	// ExactModes sets the umask aside.
	ExactModes bool
	// MaxBytes bounds the size of all files together, unless it is 0.
	MaxBytes int64
}

// Summary counts what was unpacked.
type Summary struct {
	// Entries are the files, directories and links.
	Entries int
	// Skipped are the devices and FIFOs.
	Skipped int
	Bytes   int64
}

// Unpack adds an archive's tree to root, and writes nowhere else, whatever the archive or the links in root say. Each
// file replaces its namesake whole or not at all; after a failure those before it stay. A directory that exists keeps its
// mode, and a new one is always open to its owner.
func Unpack(root *os.Root, r io.Reader, options Options) (Summary, error) {
	u := &unpacker{Options: options, root: root, buffer: make([]byte, copyBytes)}
	defer u.leave()
	in := &input{data: bufio.NewReaderSize(r, copyBytes)}
	err := u.unpack(in)
	if in.err != nil && !errors.Is(in.err, io.EOF) {
		err = in.err
	}
	return u.Summary, err
}

// input remembers how its data ended. The tar reader does not tell an archive's end from one that was cut off between two
// entries.
type input struct {
	data io.Reader
	err  error
}

func (in *input) Read(p []byte) (n int, err error) {
	if n, err = in.data.Read(p); n == 0 {
		in.err = err
	}
	return n, err
}

type unpacker struct {
	Options
	Summary
	root   *os.Root
	buffer []byte
	// dir is the last entry's directory, which is likely the next one's too.
	dir     *os.Root
	dirName string
}

func (u *unpacker) unpack(in *input) error {
	archive := tar.NewReader(in)
	for seen := 0; ; seen++ {
		header, err := archive.Next()
		ended := errors.Is(err, io.EOF)
		if err == nil && seen < MaxEntries {
			if err = u.add(header, archive); err == nil {
				continue
			} else if in.err == nil {
				return err
			}
		}
		switch {
		case in.err != nil:
			return badArchive("it is cut short, or is not a plain tar archive")
		case err == nil:
			return badArchive("it has over %d entries", MaxEntries)
		case !ended:
			return badArchive("it is damaged, or is not a plain tar archive (%v)", err)
		}
		// Whoever carries the archive may yet report a failure.
		if _, err := io.CopyN(io.Discard, in, maxTrailerBytes+1); err == nil {
			return badArchive("it goes on after its end")
		}
		return nil
	}
}

func localName(name string) (string, error) {
	if !filepath.IsLocal(name) || len(name) > maxNameBytes {
		return "", badArchive("the name %.200q is too long, or leads out of the destination", name)
	}
	return path.Clean(name), nil
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		u.Skipped++
		return nil
	}
	name, err := localName(header.Name)
	if err != nil {
		return err
	}
	if err := u.make(name, header, content); err != nil {
		return blame(u.root, name, err)
	}
	u.Entries++
	return nil
}

// blame names the entry, rather than a partial file or a part of its path.
func blame(root *os.Root, name string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return &fs.PathError{Op: "write", Path: filepath.Join(root.Name(), name), Err: errno}
	}
	// os.Root does not export its error for an escape.
	if strings.HasSuffix(err.Error(), "path escapes from parent") {
		return badArchive("%.200q is behind a link that leads out of the destination", name)
	}
	return err
}

func (u *unpacker) make(name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	if header.Typeflag == tar.TypeDir {
		return u.makeDirectory(name, mode|0o700)
	} else if name == "." {
		return badArchive("its root is not a directory")
	}
	if err := u.enter(path.Dir(name)); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		if u.MaxBytes > 0 && header.Size > u.MaxBytes-u.Bytes {
			return ErrTooLarge
		}
		u.Bytes += header.Size
		return u.writeFile(u.dir, path.Base(name), mode, header.ModTime, content)
	case tar.TypeSymlink:
		return replace(u.dir, path.Base(name), func(partial string) error { return u.dir.Symlink(header.Linkname, partial) })
	case tar.TypeLink:
		target, err := localName(header.Linkname)
		if err != nil {
			return err
		}
		var link string
		err = replace(u.dir, path.Base(name), func(partial string) error {
			link = partial
			return u.root.Link(target, path.Join(u.dirName, partial))
		})
		_ = u.dir.Remove(link) // a rename between two names of one file leaves both
		return err
	default:
		return badArchive("%.200q is of the unknown type %q", name, header.Typeflag)
	}
}

func (u *unpacker) makeDirectory(name string, mode fs.FileMode) error {
	if name == "." {
		return nil
	}
	if err := u.enter(path.Dir(name)); err != nil {
		return err
	}
	err := u.dir.Mkdir(path.Base(name), mode)
	if errors.Is(err, fs.ErrExist) {
		return u.enter(name) // which fails if it is no directory
	} else if err == nil && u.ExactModes {
		return u.dir.Chmod(path.Base(name), mode)
	}
	return err
}

// enter opens a directory, and makes it if the archive did not list it.
func (u *unpacker) enter(name string) error {
	if u.dir != nil && u.dirName == name {
		return nil
	}
	u.leave()
	// With the dot, a FIFO of that name is refused rather than opened, which would wait for a writer.
	dir, err := u.root.OpenRoot(name + "/.")
	if errors.Is(err, fs.ErrNotExist) {
		if err = u.root.MkdirAll(name, 0o755); err == nil {
			dir, err = u.root.OpenRoot(name + "/.")
		}
	}
	u.dir, u.dirName = dir, name
	return err
}

func (u *unpacker) leave() {
	if u.dir != nil {
		_ = u.dir.Close() // nothing was written to it
		u.dir = nil
	}
}

// WriteFile replaces a file in dir with all of content, or not at all. A link of that name is replaced, not followed.
func WriteFile(dir *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	in := &input{data: content}
	err := (&unpacker{buffer: make([]byte, copyBytes)}).writeFile(dir, name, mode.Perm(), time.Time{}, in)
	if err == nil || errors.Is(err, in.err) {
		return err
	}
	return blame(dir, name, err)
}

func (u *unpacker) writeFile(dir *os.Root, name string, mode fs.FileMode, modified time.Time, content io.Reader) error {
	return replace(dir, name, func(partial string) error {
		file, err := dir.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		// The wrapper hides ReadFrom, which would make a buffer for each file.
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer)
		if err == nil && u.ExactModes {
			err = file.Chmod(mode)
		}
		if err = cmp.Or(err, file.Close()); err != nil || modified.IsZero() {
			return err
		}
		return dir.Chtimes(partial, time.Time{}, modified)
	})
}

// replace has create make a file under another name, which is gone afterwards in any case.
func replace(dir *os.Root, name string, create func(partial string) error) error {
	partial := PartialPrefix + rand.Text()
	err := create(partial)
	if err == nil {
		if err = dir.Rename(partial, name); errors.Is(err, unix.EEXIST) {
			err = unix.EISDIR // which package os hides, although any other file would have been replaced
		}
	}
	if err != nil {
		_ = dir.Remove(partial) // it may never have been made
	}
	return err
}
