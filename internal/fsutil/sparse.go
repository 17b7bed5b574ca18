package fsutil

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// PageBytes is the unit in which holes are kept.
const PageBytes = 4096

const copyBufferBytes = 256 * PageBytes

var zeroPage [PageBytes]byte

// Clone makes a new file with the content of another: by reflink where the file system has them, else by a copy that
// leaves pages of zeros as holes.
func Clone(from, to string) (err error) {
	source, info, err := openSource(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, target.Close()); err != nil {
			_ = os.Remove(to)
		}
	}()
	return CloneInto(target, source)
}

func openSource(path string) (*os.File, os.FileInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

// CloneInto is Clone, into a file that is open and empty.
func CloneInto(target, source *os.File) error {
	if unix.IoctlFileClone(int(target.Fd()), int(source.Fd())) == nil {
		return nil
	}
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if err := target.Truncate(info.Size()); err != nil {
		return err
	}
	return EachExtent(source, func(offset int64, data []byte) error {
		return writeRuns(target, data, offset, func(int64, int) error { return nil })
	})
}

// EachExtent gives all of a file but its holes.
func EachExtent(source *os.File, sink PageSink) error {
	buf := make([]byte, copyBufferBytes)
	for end := int64(0); ; {
		start, err := source.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		if end, err = source.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		for offset := start; offset < end; offset += copyBufferBytes {
			data := buf[:min(copyBufferBytes, end-offset)]
			if _, err := source.ReadAt(data, offset); err != nil {
				return err
			}
			if err := sink(offset, data); err != nil {
				return err
			}
		}
	}
}

// WriteSparse is WriteAt within the file's size, except that pages of zeros become holes.
func WriteSparse(file *os.File, data []byte, offset int64) error {
	return writeRuns(file, data, offset, func(at int64, length int) error { return punch(file, at, length) })
}

func punch(file *os.File, offset int64, length int) error {
	// Most runs of zeros fall on a hole, which takes a file system far less to find than to make.
	if next, err := file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) || err == nil && next >= offset+int64(length) {
		return nil
	}
	err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, int64(length))
	if errors.Is(err, unix.EOPNOTSUPP) {
		_, err = file.WriteAt(make([]byte, length), offset)
	}
	return err
}

// writeRuns writes each run of pages that hold data, and passes each run of zero pages to zeros.
func writeRuns(file io.WriterAt, data []byte, offset int64, zeros func(offset int64, length int) error) error {
	isZero := func(at int) bool {
		page := data[at:min(at+PageBytes, len(data))]
		return bytes.Equal(page, zeroPage[:len(page)])
	}
	for start := 0; start < len(data); {
		zero, end := isZero(start), start+PageBytes
		for end < len(data) && isZero(end) == zero {
			end += PageBytes
		}
		end = min(end, len(data))
		var err error
		if zero {
			err = zeros(offset+int64(start), end-start)
		} else {
			_, err = file.WriteAt(data[start:end], offset+int64(start))
		}
		if err != nil {
			return err
		}
		start = end
	}
	return nil
}

// Share gives a file that never changes a second name: a hard link, or a clone once it has all the links it can have.
func Share(from, to string) error {
	err := os.Link(from, to)
	if errors.Is(err, unix.EMLINK) || errors.Is(err, unix.EXDEV) {
		return Clone(from, to)
	}
	return err
}

// CreateSparse makes a new file of zeros that takes no space.
func CreateSparse(path string, sizeBytes int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(file.Truncate(sizeBytes), file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
