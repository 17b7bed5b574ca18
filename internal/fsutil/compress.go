package fsutil

import (
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
)

// Compress writes a copy of a file, durably, as a patch in zstd. Its holes cost no time.
func Compress(from, to string) error {
	source, info, err := openSource(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return WriteAtomic(to, info.Mode().Perm(), func(w io.Writer) error {
		packer, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		err = WritePatch(packer, info.Size(), func(sink PageSink) error { return EachExtent(source, sink) })
		return errors.Join(err, packer.Close())
	})
}

// Expand undoes Compress, durably.
func Expand(from, to string) error {
	source, info, err := openSource(from)
	if err != nil {
		return err
	}
	defer source.Close()
	unpacker, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer unpacker.Close()
	return replace(to, info.Mode().Perm(), func(file *os.File) error { return ApplyPatch(file, unpacker) })
}
