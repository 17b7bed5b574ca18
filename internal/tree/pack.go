// Package tree packs a directory as a tar archive, and unpacks an archive that nobody trusts.
//
// A tree is its directories, regular files and symbolic links, with their permission bits and the times of the files.
// Owners, setuid bits, extended attributes, devices, FIFOs and sockets are no part of it.
package tree

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	blockBytes = 512
	copyBytes  = 64 << 10
)

// ErrChanged means that a file shrank, or became something else, while it was packed.
var ErrChanged = errors.New("it changed while it was read")

// visitor is given an entry's path, and its name in the archive.
type visitor func(path, name string, info fs.FileInfo) error

// walk visits dir as "./", and then its entries by name, each directory before its content. It follows no link but dir,
// and passes over what is removed meanwhile.
func walk(ctx context.Context, dir string, visit visitor) error {
	path := strings.TrimSuffix(dir, "/") + "/"
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		err = &fs.PathError{Op: "open", Path: dir, Err: unix.ENOTDIR}
	}
	if err != nil {
		return err
	}
	if err := visit(path, "./", info); err != nil {
		return err
	}
	return walkBelow(ctx, path, "./", visit)
}

func walkBelow(ctx context.Context, dir, prefix string, visit visitor) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		path, name := dir+entry.Name(), prefix+entry.Name()
		info, err := os.Lstat(path)
		switch {
		case err != nil:
		case info.IsDir():
			if err = visit(path, name+"/", info); err == nil {
				err = walkBelow(ctx, path+"/", name+"/", visit)
			}
		case info.Mode().IsRegular(), info.Mode().Type() == fs.ModeSymlink:
			err = visit(path, name, info)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// open neither follows a link nor waits for a FIFO that has taken a file's place.
func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}

// Measure returns about how many bytes Pack would write. It fails if a part of the tree may not be read.
func Measure(ctx context.Context, dir string) (bytes int64, err error) {
	err = walk(ctx, dir, func(path, _ string, info fs.FileInfo) error {
		if bytes += blockBytes; !info.Mode().IsRegular() {
			return nil
		}
		bytes += (info.Size() + blockBytes - 1) / blockBytes * blockBytes
		if info.Mode()&0o444 == 0o444 {
			return nil
		}
		file, err := open(path)
		if err != nil {
			return err
		}
		return file.Close()
	})
	return bytes + 2*blockBytes, err
}

// Pack writes a directory's tree, with names that start at "./". Hard links become files of their own. If it fails, the
// archive has no end.
func Pack(ctx context.Context, w io.Writer, dir string) error {
	archive, buffer := tar.NewWriter(w), make([]byte, copyBytes)
	err := walk(ctx, dir, func(path, name string, info fs.FileInfo) (err error) {
		// The writer would round, and so could date a file in the future.
		header := &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime().Truncate(time.Second)}
		if info.Mode().IsRegular() {
			return packFile(archive, header, path, buffer)
		} else if !info.IsDir() {
			header.Typeflag = tar.TypeSymlink
			if header.Linkname, err = os.Readlink(path); err != nil {
				return err
			}
		}
		return archive.WriteHeader(header)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func packFile(archive *tar.Writer, header *tar.Header, path string, buffer []byte) error {
	file, err := open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	changed := &fs.PathError{Op: "pack", Path: path, Err: ErrChanged}
	info, err := file.Stat()
	if err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return changed
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	copied, err := io.CopyBuffer(archive, io.LimitReader(file, header.Size), buffer)
	if err == nil && copied < header.Size {
		return changed
	}
	return err
}
