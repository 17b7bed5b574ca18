package fsutil

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

// patchMagic starts a patch, which is a stored format. A patchRun with the file's size follows, then one for each run of
// pages with its data unless that is zeros, and last one of no length.
const patchMagic = "hutch patch 1\n"

var errDamagedPatch = errors.New("the file is damaged")

type patchRun struct {
	Offset int64
	Length uint32
	Zeros  bool
}

// PageSink takes a run of a file's pages, which it does not keep.
type PageSink func(offset int64, data []byte) error

// WriteAt implements io.WriterAt.
func (s PageSink) WriteAt(data []byte, offset int64) (int, error) { return len(data), s(offset, data) }

// WritePatch records the pages that fill gives of a file of that size. Unlike a sparse file, a patch tells a page of zeros
// from one that it does not have, on any file system.
func WritePatch(w io.Writer, sizeBytes int64, fill func(PageSink) error) error {
	out := bufio.NewWriterSize(w, copyBufferBytes)
	put := func(run patchRun, data []byte) error {
		_ = binary.Write(out, binary.LittleEndian, run) // the writer keeps its first error
		_, err := out.Write(data)
		return err
	}
	_, _ = out.WriteString(patchMagic)
	_ = put(patchRun{Offset: sizeBytes}, nil)
	putData := PageSink(func(offset int64, data []byte) error { return put(patchRun{offset, uint32(len(data)), false}, data) })
	putZeros := func(offset int64, length int) error { return put(patchRun{offset, uint32(length), true}, nil) }
	if err := fill(func(offset int64, data []byte) (err error) {
		for at := 0; at < len(data) && err == nil; at += copyBufferBytes {
			err = writeRuns(putData, data[at:min(at+copyBufferBytes, len(data))], offset+int64(at), putZeros)
		}
		return err
	}); err != nil {
		return err
	}
	_ = put(patchRun{}, nil)
	return out.Flush()
}

// ApplyPatch gives a file the patch's size, and its pages.
func ApplyPatch(file *os.File, patch io.Reader) error {
	in, buf := bufio.NewReaderSize(patch, copyBufferBytes), make([]byte, copyBufferBytes)
	var head struct {
		Magic [len(patchMagic)]byte
		Whole patchRun
	}
	if err := binary.Read(in, binary.LittleEndian, &head); err != nil || string(head.Magic[:]) != patchMagic || head.Whole.Offset < 0 {
		return damagedPatch(err)
	}
	sizeBytes := head.Whole.Offset
	if err := file.Truncate(sizeBytes); err != nil {
		return err
	}
	for {
		var run patchRun
		err := binary.Read(in, binary.LittleEndian, &run)
		switch {
		case err != nil || run.Offset < 0 || run.Length > copyBufferBytes || run.Offset > sizeBytes-int64(run.Length):
			return damagedPatch(err)
		case run.Length == 0:
			// Reading to the end also has a decompressor check its sum.
			if _, err := in.ReadByte(); !errors.Is(err, io.EOF) {
				return damagedPatch(err)
			}
			return nil
		case run.Zeros:
			err = punch(file, run.Offset, int(run.Length))
		default:
			if _, err := io.ReadFull(in, buf[:run.Length]); err != nil {
				return damagedPatch(err)
			}
			_, err = file.WriteAt(buf[:run.Length], run.Offset)
		}
		if err != nil {
			return err
		}
	}
}

func damagedPatch(cause error) error {
	if cause == nil {
		return errDamagedPatch
	}
	return fmt.Errorf("%w: %w", errDamagedPatch, cause)
}
