package agent

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

var fileCalls = map[wire.Op]handler{
	wire.OpWriteFile: func(c call) (*wire.Reply, error) { return done, writeFile(*cmp.Or(c.File, &wire.File{}), c.receive) },
	wire.OpReadFile: func(c call) (*wire.Reply, error) {
		return nil, readFile(*cmp.Or(c.File, &wire.File{}), func(content io.Reader) error {
			if err := c.accept(); err != nil {
				return err
			}
			return wire.SendData(c.stream, content)
		})
	},
}

// withFile calls fn with the file's whole path, under its user's permissions.
func withFile(file wire.File, fn func(path string) error) error {
	user, dir, err := resolvePlace(file.User, file.Dir)
	if err != nil {
		return err
	}
	path := within(dir, file.Path)
	err = user.Do(func() error { return fn(path) })
	errno, isErrno := errors.AsType[unix.Errno](err)
	if !isErrno {
		return err
	}
	reason := wire.ReasonFailed
	switch errno {
	case unix.ENOENT:
		reason = wire.ReasonPathNotFound
	case unix.EACCES, unix.EPERM, unix.EROFS:
		reason = wire.ReasonPermissionDenied
	case unix.EISDIR, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.ENXIO, unix.EBUSY:
		reason = wire.ReasonNotAFile
	case unix.ENOSPC:
		reason = wire.ReasonDiskFull
	}
	return fail(reason, "%q: %v", path, errno)
}

// writeFile makes missing folders, and replaces the file only once fill has succeeded.
func writeFile(file wire.File, fill func(io.Writer) error) error {
	return withFile(file, func(path string) error {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return fail(wire.ReasonNotAFile, "%q is not a regular file", path)
		}
		dir, _ := filepath.Split(path)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		partial, err := os.CreateTemp(dir, ".hutch-*")
		if err != nil {
			return err
		}
		err = errors.Join(fill(partial), partial.Chmod(fs.FileMode(cmp.Or(file.Mode, 0o644))), partial.Close())
		if err == nil {
			err = unix.Rename(partial.Name(), path)
		}
		if err != nil {
			_ = os.Remove(partial.Name())
		}
		return err
	})
}

func readFile(file wire.File, consume func(io.Reader) error) error {
	return withFile(file, func(path string) error {
		// Without O_NONBLOCK, opening a FIFO would wait for a writer.
		source, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		if err != nil {
			return err
		}
		defer source.Close()
		if info, err := source.Stat(); err != nil {
			return err
		} else if !info.Mode().IsRegular() {
			return fail(wire.ReasonNotAFile, "%q is not a regular file", path)
		}
		return consume(source)
	})
}
