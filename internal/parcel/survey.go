package parcel

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	// windowBytes ends a patch's runs, so that the patch does not depend on where a file has holes. It is part of the format.
	windowBytes = 1 << 20
	maxKnown    = 4096
)

// Surveyor describes files. It is safe for concurrent use, and its zero value is ready.
type Surveyor struct {
	mu    sync.Mutex
	known map[version]Content
}

type version struct {
	device, inode, bytes uint64
	born, modified       unix.StatxTimestamp
}

// Describe reads a file, but only once if that has several names: such a one never changes.
func (s *Surveyor) Describe(ctx context.Context, path, name string) (f File, err error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat); err != nil {
		return f, &fs.PathError{Op: "statx", Path: path, Err: err}
	} else if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return f, errs.New(errs.Precondition, "%s is no regular file, and so cannot travel: keep the data folder where programs may run", name)
	}
	f = File{Name: name, Mode: fs.FileMode(stat.Mode) & 0o755}
	v := version{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino, stat.Size, stat.Btime, stat.Mtime}
	s.mu.Lock()
	f.Content = s.known[v]
	s.mu.Unlock()
	if f.Digest != "" {
		return f, nil
	}
	found := newSummer()
	err = writePatch(ctx, found, path)
	if f.Content = found.content(); err == nil && stat.Nlink > 1 {
		s.remember(v, f.Content)
	}
	return f, err
}

func (s *Surveyor) remember(v version, c Content) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known == nil || len(s.known) >= maxKnown {
		s.known = map[version]Content{}
	}
	s.known[v] = c
}

// writePatch spends no time on holes.
func writePatch(ctx context.Context, to io.Writer, path string) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	size, err := source.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	window := make([]byte, min(windowBytes, size))
	return fsutil.WritePatch(to, size, func(sink fsutil.PageSink) error {
		for offset := int64(0); offset < size; offset += windowBytes {
			next, err := source.Seek(offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) {
				return nil
			} else if err = cmp.Or(err, context.Cause(ctx)); err != nil {
				return err
			}
			offset = next - next%windowBytes
			data := window[:min(windowBytes, size-offset)]
			if _, err := source.ReadAt(data, offset); err != nil {
				return err
			} else if err := eachRun(data, offset, sink); err != nil {
				return err
			}
		}
		return nil
	})
}

var zeroPage [fsutil.PageBytes]byte

// eachRun gives the runs of pages that are not zeros.
func eachRun(data []byte, offset int64, sink fsutil.PageSink) error {
	for start, end := 0, 0; start < len(data); start = end + fsutil.PageBytes {
		for end = start; end < len(data); {
			page := data[end:min(end+fsutil.PageBytes, len(data))]
			if bytes.Equal(page, zeroPage[:len(page)]) {
				break
			}
			end += len(page)
		}
		if end == start {
			continue
		} else if err := sink(offset+int64(start), data[start:end]); err != nil {
			return err
		}
	}
	return nil
}
