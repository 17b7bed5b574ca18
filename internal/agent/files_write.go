package agent

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/tree"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	newFileMode      = 0o644
	newDirectoryMode = 0o755
	maxLinkHops      = 40 // as in Linux
)

// appending keeps the parts of two appends apart. The host holds all of an append's data, so none waits on a client.
var appending sync.Mutex

func writeFile(f *fileCall) (*wire.Reply, error) {
	f.Parents, f.Mode = true, new(int(cmp.Or(f.file.Mode, newFileMode)))
	return putFile(f)
}

func putFile(f *fileCall) (*wire.Reply, error) {
	repeat := true
	err := madeChanges.once(f.Once, func() error {
		repeat = false
		path, err := followLinks(f.path)
		if err != nil {
			return err
		}
		dir, name := filepath.Split(path)
		old, err := os.Stat(path)
		switch {
		case name == "", err == nil && !old.Mode().IsRegular():
			return notRegular(f.path, name == "" || old.IsDir())
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case err != nil && f.Parents:
			if err := os.MkdirAll(dir, newDirectoryMode); err != nil {
				return err
			}
		}
		if f.Append {
			return f.appendTo(path)
		}
		return f.replace(path, old)
	})
	if repeat {
		err = f.receiveInto(io.Discard)
	}
	return done, err
}

// followLinks returns the path that a write would reach, which need not exist.
func followLinks(path string) (string, error) {
	for range maxLinkHops {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // it is no link, and any other fault shows when it is used
		}
		dir, _ := filepath.Split(path)
		path = within(dir, target)
	}
	return "", unix.ELOOP
}

func (f *fileCall) receiveInto(w io.Writer) error {
	data, err := f.receive()
	if err == nil {
		_, err = io.Copy(w, data)
	}
	return err
}

// replace leaves path as it was unless all of the data has been written. A nil old means that there is no such file.
func (f *fileCall) replace(path string, old fs.FileInfo) error {
	if old != nil {
		// A rename asks only for the directory's permission.
		probe, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
		if err == nil {
			_ = probe.Close()
		} else if !errors.Is(err, unix.ETXTBSY) {
			return err
		}
	}
	dir, _ := filepath.Split(path)
	partial, err := os.OpenFile(dir+tree.PartialPrefix+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return blame(path, err)
	}
	mode := fs.FileMode(newFileMode)
	if old != nil {
		owner := old.Sys().(*syscall.Stat_t)
		_ = partial.Chown(int(owner.Uid), int(owner.Gid)) // only root can give a file away
		mode = old.Mode().Perm()
	}
	if f.Mode != nil {
		mode = fs.FileMode(*f.Mode).Perm()
	}
	err = cmp.Or(f.receiveInto(partial), setAttributes(partial.Name(), f.Attributes), partial.Chmod(mode), partial.Close())
	if err == nil {
		if err = unix.Rename(partial.Name(), path); err == nil {
			return nil
		} else if errors.Is(err, unix.EBUSY) {
			err = copyOver(path, partial.Name())
		}
	}
	_ = os.Remove(partial.Name())
	return blame(path, err)
}

// copyOver is for a file that is a mount point, as /etc/hosts is, and so cannot be replaced.
func copyOver(path, source string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return cmp.Or(err, to.Close())
}

// blame names path in place of a partial file, which the user has never heard of.
func blame(path string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return &fs.PathError{Op: "write", Path: path, Err: errno}
	}
	return err
}

// appendTo takes back what it wrote if it fails, unless someone else has written since.
func (f *fileCall) appendTo(path string) error {
	appending.Lock()
	defer appending.Unlock()
	_, missing := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, newFileMode)
	if err != nil {
		return err
	}
	defer file.Close()
	before, err := file.Stat()
	if err != nil {
		return err
	}
	counted := &countingWriter{w: file}
	if err = f.receiveInto(counted); err == nil {
		return file.Close()
	}
	if after, statErr := file.Stat(); statErr == nil && after.Size() == before.Size()+counted.bytes {
		_ = file.Truncate(before.Size())
		if missing != nil && before.Size() == 0 {
			_ = os.Remove(path)
		}
	}
	return err
}

type countingWriter struct {
	w     io.Writer
	bytes int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.bytes += int64(n)
	return n, err
}

func makeDirectory(f *fileCall) (*wire.Reply, error) {
	return done, madeChanges.once(f.Once, func() error {
		if f.Parents {
			if info, err := os.Stat(f.path); err == nil && !info.IsDir() {
				return unix.EEXIST
			}
			return os.MkdirAll(f.path, newDirectoryMode)
		}
		return os.Mkdir(f.path, newDirectoryMode)
	})
}

func removeFile(f *fileCall) (*wire.Reply, error) {
	return done, madeChanges.once(f.Once, func() error {
		if name := filepath.Base(f.path); name == "/" || name == "." || name == ".." {
			return fail(wire.ReasonBadPath, "%q cannot be removed: the path must end in a name", f.path)
		}
		err := os.Remove(f.path)
		if f.Recursive && err != nil && !errors.Is(err, fs.ErrNotExist) {
			return removeTree(unix.AT_FDCWD, tidy(f.path), f.path)
		}
		return err
	})
}

// removeTree removes what it may, and returns the first failure. On gVisor os.RemoveAll would empty the target of a link that
// it may not remove, since O_DIRECTORY there follows links in spite of O_NOFOLLOW.
func removeTree(parent int, name, path string) error {
	var stat unix.Stat_t
	var inside error
	err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		inside = removeContent(parent, name, path)
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
	} else if err == nil {
		err = unix.Unlinkat(parent, name, 0)
	}
	if err == nil || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return cmp.Or(inside, blame(path, err))
}

func removeContent(parent int, name, path string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return blame(path, err)
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	children, err := dir.Readdirnames(0)
	for _, child := range children {
		err = cmp.Or(err, removeTree(fd, child, within(path, child)))
	}
	return err
}

func renameFile(f *fileCall) (*wire.Reply, error) {
	return done, madeChanges.once(f.Once, func() error {
		if _, err := os.Lstat(f.path); err != nil {
			return err
		}
		target := within(f.dir, f.NewPath)
		// Not os.Rename, which refuses to replace an empty directory.
		err := explainPath(target, unix.Rename(f.path, target))
		if failure, ok := errors.AsType[*wire.Failure](err); ok {
			return fail(failure.Reason, "cannot move %q to %s", f.path, failure.Message)
		}
		return err
	})
}
