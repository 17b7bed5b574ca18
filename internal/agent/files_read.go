package agent

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// The files of /proc and /sys claim to have no bytes, or one page. Only reading them tells their size.
	maxClaimedBytes  = 4096
	maxMeasuredBytes = 16 << 20
)

func describeFile(path string, info fs.FileInfo) wire.FileInfo {
	stat := info.Sys().(*syscall.Stat_t)
	entry := wire.FileInfo{
		Path: tidy(path), Type: wire.TypeOther, SizeBytes: info.Size(), Mode: stat.Mode & 0o7777,
		ModifiedUnixNano: info.ModTime().UnixNano(), UID: stat.Uid, GID: stat.Gid, Links: uint32(stat.Nlink),
	}
	switch info.Mode().Type() {
	case 0:
		entry.Type = wire.TypeFile
	case fs.ModeDir:
		entry.Type = wire.TypeDirectory
	case fs.ModeSymlink:
		entry.Type = wire.TypeSymlink
		entry.Target, _ = os.Readlink(path) // those of /proc may be closed to the user
	}
	return entry
}

// tidy cleans a whole path, but keeps "..", whose meaning depends on the links before it.
func tidy(path string) string {
	names := slices.DeleteFunc(strings.Split(path, "/"), func(name string) bool { return name == "" || name == "." })
	return "/" + strings.Join(names, "/")
}

func statFile(f *fileCall) (*wire.Reply, error) {
	info, err := os.Lstat(f.path)
	if err != nil {
		return nil, err
	}
	entries := []wire.FileInfo{describeFile(f.path, info)}
	f.addDetails(entries)
	return &wire.Reply{Files: &wire.FilesReply{Entry: entries[0]}}, nil
}

func listFiles(f *fileCall) (*wire.Reply, error) {
	var entries []wire.FileInfo
	if err := listInto(&entries, f.path, f.Depth); err != nil {
		return nil, err
	}
	f.addDetails(entries)
	return nil, sendLines(f, nil, entries)
}

func listInto(entries *[]wire.FileInfo, dir string, depth int) error {
	names, err := firstNames(dir, wire.MaxListed+1-len(*entries))
	if err != nil {
		return err
	}
	for _, name := range names {
		if len(*entries) > wire.MaxListed {
			break
		}
		path := within(dir, name)
		info, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		*entries = append(*entries, describeFile(path, info))
		if info.IsDir() && depth > 1 {
			_ = listInto(entries, path, depth-1) // one that is closed to the user is listed without its content
		}
	}
	return nil
}

// firstNames returns a directory's first names in order, without holding all of a huge one.
func firstNames(dir string, limit int) (names []string, err error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for {
		more, err := file.Readdirnames(wire.MaxListed)
		if errors.Is(err, io.EOF) {
			return names, nil
		} else if err != nil {
			return nil, err
		}
		names = append(names, more...)
		slices.Sort(names)
		names = names[:min(len(names), limit)]
	}
}

// openRegular returns a file that is also closed when the host leaves, since a read of /proc/kmsg can wait for ever.
func (f *fileCall) openRegular() (*os.File, fs.FileInfo, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notRegular(f.path, info.IsDir())
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	context.AfterFunc(f.hostPresent(), func() { _ = file.Close() })
	return file, info, nil
}

func notRegular(path string, isDir bool) error {
	if isDir {
		return fail(wire.ReasonNotAFile, "%q names a directory, not a regular file", tidy(path))
	}
	return fail(wire.ReasonNotAFile, "%q is not a regular file", tidy(path))
}

func readFile(f *fileCall) (*wire.Reply, error) {
	file, _, err := f.openRegular()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return nil, f.send(nil, func(out *bufio.Writer) error {
		_, err := out.ReadFrom(file)
		return err
	})
}

func getFile(f *fileCall) (*wire.Reply, error) {
	file, info, err := f.openRegular()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entry, content := describeFile(f.path, info), io.ReaderAt(file)
	if entry.SizeBytes <= maxClaimedBytes {
		all, err := io.ReadAll(io.LimitReader(file, maxMeasuredBytes+1))
		if err != nil {
			return nil, err
		} else if len(all) > maxMeasuredBytes {
			return nil, fail(wire.ReasonFileChanged, "%q is far larger than it says: copy it in the sandbox first", f.path)
		}
		entry.SizeBytes, content = int64(len(all)), bytes.NewReader(all)
	}
	offset, length := f.Span.Within(entry.SizeBytes)
	return nil, f.send(&wire.FilesReply{Entry: entry}, func(out *bufio.Writer) error {
		sent, err := out.ReadFrom(io.NewSectionReader(content, offset, length))
		if err == nil && sent < length {
			return fail(wire.ReasonFileChanged, "%q shrank while it was read", f.path)
		}
		return err
	})
}
