package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/therootcompany/xz"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The limits of one layer, and of one template.
const (
	MaxLayerBytes   = 32 << 30 // of the uncompressed tar, and of its files with their holes filled
	MaxLayerEntries = 2_000_000

	MaxLayers        = 256
	MaxTemplateBytes = 64 << 30 // of the files in all of its layers
)

const (
	bufferBytes    = 256 << 10
	maxWindowBytes = 256 << 20

	// mknod drops the higher bits, which would make another device.
	maxMajor = 1<<12 - 1
	maxMinor = 1<<20 - 1
)

type limits struct {
	bytes   int64
	entries int
	// anyEnding is for a tar whose digest proves it whole. Some image builders leave out the end marker.
	anyEnding bool
}

// copyArchive copies a tar, uncompressed, while it checks that the tar is whole and can be unpacked.
func copyArchive(w io.Writer, packed io.Reader, limit limits) error {
	plain, release, err := decompressor(bufio.NewReaderSize(packed, bufferBytes))
	if err == nil {
		defer release()
		err = checkArchive(&meter{r: io.TeeReader(plain, w), limit: limit.bytes}, limit)
	}
	if _, classified := errors.AsType[*errs.Error](err); err == nil || classified {
		return err
	}
	return errs.New(errs.Invalid, "the archive is truncated, damaged or not a tar (%w): "+
		"give a whole tar, plain or compressed with gzip, XZ or zstd", err)
}

func decompressor(r *bufio.Reader) (plain io.Reader, release func(), err error) {
	start, err := r.Peek(6)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, nil, err
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		plain, err = gzip.NewReader(r)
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

func checkArchive(source *meter, limit limits) error {
	archive := tar.NewReader(source)
	var fileBytes int64
	for entries := 1; ; entries++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if entries > limit.entries {
			return errs.New(errs.TooLarge, "the archive has over %d entries: make it smaller", limit.entries)
		}
		if header.Size > limit.bytes-fileBytes {
			return tooLarge(limit.bytes)
		}
		fileBytes += max(header.Size, 0)
		if err := checkEntry(header); err != nil {
			return err
		}
	}
	if limit.anyEnding {
		_, err := io.Copy(io.Discard, source)
		return err
	}
	// Package tar takes a cut between two entries for the end.
	if source.exhausted {
		return errors.New("it has no end marker")
	}
	_, err := io.Copy(zerosOnly{}, source)
	return err
}

// checkEntry refuses what the unpacker could not reproduce inside its folder.
func checkEntry(header *tar.Header) error {
	problem := ""
	switch {
	case header.Typeflag == tar.TypeXGlobalHeader:
	case !strings.ContainsRune(knownTypes, rune(header.Typeflag)):
		problem = fmt.Sprintf("has the unsupported type %q", header.Typeflag)
	case climbs(header.Name):
		problem = `has ".." in its name`
	case header.Typeflag == tar.TypeLink && climbs(header.Linkname):
		problem = `is a hard link through ".."`
	case header.Typeflag != tar.TypeDir && path.Clean("/"+header.Name) == "/":
		problem = "replaces the root folder"
	case slices.Contains(namelessWhiteouts, path.Base(header.Name)):
		problem = "is a whiteout of no file"
	case !isID(header.Uid) || !isID(header.Gid):
		problem = "has an owner out of range"
	case (header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock) &&
		(uint64(header.Devmajor) > maxMajor || uint64(header.Devminor) > maxMinor):
		problem = "has a device number out of range"
	}
	if problem != "" {
		return badEntry(header, errors.New(problem))
	}
	return nil
}

var knownTypes = string([]byte{
	tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse, tar.TypeDir, tar.TypeLink, tar.TypeSymlink,
	tar.TypeChar, tar.TypeBlock, tar.TypeFifo,
})

func climbs(name string) bool { return slices.Contains(strings.Split(name, "/"), "..") }

func isID(id int) bool { return id >= 0 && id < math.MaxUint32 }

func badEntry(header *tar.Header, problem error) error {
	return errs.New(errs.Invalid, "the archive's entry %.200q %w: make it again with `tar -C ROOT -c .`",
		header.Name, problem)
}

func tooLarge(limitBytes int64) error {
	return errs.New(errs.TooLarge, "the archive expands past %d MiB: make it smaller", limitBytes>>20)
}

// meter bounds a stream, and notes whether anything tried to read past its end.
type meter struct {
	r         io.Reader
	limit     int64
	count     int64
	exhausted bool
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if m.count += int64(n); m.count > m.limit {
		return 0, tooLarge(m.limit)
	}
	if n < len(p) && errors.Is(err, io.EOF) {
		m.exhausted = true
	}
	return n, err
}

// zerosOnly takes the padding after a tar's end marker. Anything else there would be dropped silently.
type zerosOnly struct{}

func (zerosOnly) Write(p []byte) (int, error) {
	if len(bytes.TrimLeft(p, "\x00")) > 0 {
		return 0, errors.New("data follows its end marker")
	}
	return len(p), nil
}
