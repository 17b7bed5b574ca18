package kernel

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/therootcompany/xz" // x86 kernels use XZ's branch filter, which ulikunitz/xz lacks.
)

const (
	// maxFileBytes bounds a kernel or a module, packed or not. A vmlinux with debugging data is about half of it.
	maxFileBytes = 1 << 30

	maxWindowBytes = 256 << 20
	lz4BlockBytes  = 8 << 20

	gzipMagic = "\x1f\x8b"
	lz4Magic  = "\x02\x21\x4c\x18"
	xzMagic   = "\xfd7zXZ\x00"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

var (
	errNotCompressed = errors.New("not compressed with gzip, LZ4, XZ or zstd")
	errTooLarge      = fmt.Errorf("larger than %d MiB", maxFileBytes>>20)
)

func hasMagic(data []byte, offset int, magic string) bool {
	return len(data) >= offset && bytes.HasPrefix(data[offset:], []byte(magic))
}

// decompress tells the method by its magic number.
func decompress(data []byte) ([]byte, error) {
	packed := bytes.NewReader(data)
	switch {
	case hasMagic(data, 0, gzipMagic):
		r, err := gzip.NewReader(packed)
		if err != nil {
			return nil, err
		}
		return readBounded(r)
	case hasMagic(data, 0, xzMagic):
		r, err := xz.NewReader(packed, maxWindowBytes)
		if err != nil {
			return nil, err
		}
		return readBounded(r)
	case hasMagic(data, 0, zstdMagic):
		r, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return readBounded(r)
	case hasMagic(data, 0, lz4Magic):
		return decompressLegacyLZ4(data[len(lz4Magic):])
	}
	return nil, errNotCompressed
}

// decompressLegacyLZ4 reads the blocks of `lz4 -l`: each is its packed length, then its bytes.
func decompressLegacyLZ4(data []byte) ([]byte, error) {
	var plain []byte
	block := make([]byte, lz4BlockBytes)
	for len(data) > 0 {
		if len(data) < 4 {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.LittleEndian.Uint32(data))
		if end > len(data) {
			return nil, io.ErrUnexpectedEOF
		}
		n, err := lz4.UncompressBlock(data[4:end], block)
		if err != nil {
			return nil, err
		}
		if plain = append(plain, block[:n]...); len(plain) > maxFileBytes {
			return nil, errTooLarge
		}
		data = data[end:]
	}
	return plain, nil
}

func readBounded(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errTooLarge
	}
	return data, err
}
