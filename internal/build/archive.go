package build

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/therootcompany/xz"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	maxWindowBytes = 256 << 20
	// maxArchiveBytes leaves room for headers and padding beside the files.
	maxArchiveBytes = maxSpoolBytes + 4<<30
)

var errNotArchive = errs.New(errs.Invalid, "it is not a tar, plain or compressed with gzip, bzip2, XZ or zstd")

var knownTypes = []byte{
	tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse, tar.TypeDir, tar.TypeLink, tar.TypeSymlink,
	tar.TypeChar, tar.TypeBlock, tar.TypeFifo,
}

// readArchive makes a tree of a tar that may be compressed, and puts the files' bytes in the spool.
func readArchive(ctx context.Context, packed io.Reader, files *spool) (*tree, error) {
	plain, release, err := decompress(bufio.NewReaderSize(packed, bufferBytes))
	if err != nil {
		return nil, errNotArchive
	}
	defer release()
	t, source, begun := newTree(), &meter{ctx: ctx, r: plain}, false
	err = eachEntry(source, func(_ int, header *tar.Header, data io.Reader) error {
		if begun = true; slices.Contains(strings.Split(header.Name, "/"), "..") {
			return invalid(`its entry %.200q has ".." in its name`, header.Name)
		} else if !slices.Contains(knownTypes, header.Typeflag) {
			return invalid("its entry %.200q has the unsupported type %q", header.Name, header.Typeflag)
		}
		_, pending, err := t.add(header)
		if err != nil || pending == nil {
			return err
		}
		return files.fill(pending, data)
	})
	if err == nil && source.exhausted { // package tar takes a cut between two entries for the end
		err = errors.New("it has no end marker")
	} else if err == nil {
		_, err = io.Copy(io.Discard, source) // a compressed one has its checksum last
	}
	switch _, classified := errors.AsType[*errs.Error](err); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case !begun:
		return nil, errNotArchive
	case err != nil && !classified:
		return nil, invalid("it is truncated or damaged (%w)", err)
	}
	return t, err
}

func decompress(r *bufio.Reader) (plain io.Reader, release func(), err error) {
	switch start, _ := r.Peek(10); { // a failure shows again at the first read
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		plain, err = gzip.NewReader(r)
	case bytes.HasPrefix(start, []byte("BZh")) && bytes.HasSuffix(start, []byte("1AY&SY")):
		plain = bzip2.NewReader(r)
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		plain, err = xz.NewReader(r, maxWindowBytes)
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
		if err != nil {
			return nil, nil, err
		}
		return decoder, decoder.Close, nil
	default:
		plain = r
	}
	return plain, func() {}, err
}

// meter bounds a stream in size and by a context, and notes whether anything tried to read past its end.
type meter struct {
	ctx       context.Context
	r         io.Reader
	count     int64
	exhausted bool
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.r.Read(p)
	if m.count += int64(n); m.count > maxArchiveBytes {
		return 0, errs.New(errs.TooLarge, "it expands past %d GiB", maxArchiveBytes>>30)
	}
	m.exhausted = m.exhausted || n < len(p) && errors.Is(err, io.EOF)
	return n, err
}
