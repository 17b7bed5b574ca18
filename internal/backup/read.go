package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const maxPathBytes = 4096

// Check reads a whole backup, and refuses what Restore would.
func Check(from io.Reader) (Manifest, error) {
	return read(from, func(_ entry, data func(fsutil.PageSink) error) error {
		return data(func(int64, []byte) error { return nil })
	})
}

// sink is given each entry, and must call data once. That ends with the entry's checksum.
type sink func(e entry, data func(fsutil.PageSink) error) error

type reader struct {
	in       *bufio.Reader
	sum      hash.Hash
	unpacker *zstd.Decoder
	payload  bytes.Buffer
	block    []byte
	// isFolder has every path so far, and place is the last.
	isFolder map[string]bool
	place    string
}

func read(from io.Reader, take sink) (manifest Manifest, _ error) {
	unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBlockBytes))
	if err != nil {
		return manifest, err
	}
	defer unpacker.Close()
	r := &reader{in: bufio.NewReader(from), sum: sha256.New(), unpacker: unpacker, isFolder: map[string]bool{".": true}, place: "the manifest"}
	if manifest, err = r.start(); err != nil {
		return manifest, err
	}
	for {
		kind, payload, err := r.frame()
		if err != nil {
			return manifest, err
		} else if kind == frameEnd {
			return manifest, r.end()
		}
		var e entry
		if kind != frameEntry || json.Unmarshal(payload, &e) != nil {
			return manifest, r.damaged("no entry follows")
		} else if err := r.admit(e); err != nil {
			return manifest, err
		} else if err := take(e, func(pages fsutil.PageSink) error { return r.data(e.Bytes, pages) }); err != nil {
			return manifest, err
		}
	}
}

func (r *reader) damaged(problem string) error {
	return errs.New(errs.Invalid, "the backup is damaged at %.200q: %s", r.place, problem)
}

func tooNew(what string, found, known int) error {
	return errs.New(errs.Precondition, "the backup has format %d of %.32q, and this hutch reads up to %d: upgrade hutch", found, what, known)
}

func (r *reader) start() (manifest Manifest, _ error) {
	line, err := r.in.ReadSlice('\n')
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
		return manifest, err
	}
	r.sum.Write(line)
	number, isBackup := strings.CutPrefix(strings.TrimSuffix(string(line), "\n"), magic)
	if found, err := strconv.Atoi(number); !isBackup || err != nil || found < 1 {
		return manifest, errs.New(errs.Invalid, "that is not a file that `hutch backup` has written")
	} else if found > format {
		return manifest, tooNew("backup", found, format)
	}
	kind, payload, err := r.frame()
	if err != nil {
		return manifest, err
	} else if kind != frameManifest || json.Unmarshal(payload, &manifest) != nil {
		return manifest, r.damaged("it cannot be read")
	} else if err := r.data(0, nil); err != nil {
		return manifest, err
	}
	known := Formats()
	for _, what := range slices.Sorted(maps.Keys(manifest.Formats)) {
		if found := manifest.Formats[what]; found > known[what] {
			return manifest, tooNew(what, found, known[what])
		}
	}
	return manifest, nil
}

func (r *reader) end() error {
	r.place = "the end"
	if err := r.data(0, nil); err != nil {
		return err
	} else if _, err := r.in.ReadByte(); err == nil {
		return r.damaged("more follows")
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// frame verifies a checksum. The payload lasts until the next call.
func (r *reader) frame() (kind byte, payload []byte, err error) {
	head, err := r.take(frameHeadBytes)
	if err != nil {
		return 0, nil, err
	}
	kind, length := head[0], binary.BigEndian.Uint32(head[1:])
	if length > maxFrameBytes {
		return 0, nil, r.damaged("a frame is too long")
	}
	want := r.sum.Sum(nil)
	if payload, err = r.take(int64(length)); err == nil && kind == frameChecksum && !bytes.Equal(payload, want) {
		err = r.damaged("its checksum is wrong")
	}
	return kind, payload, err
}

func (r *reader) take(length int64) ([]byte, error) {
	r.payload.Reset()
	_, err := io.CopyN(&r.payload, r.in, length)
	if errors.Is(err, io.EOF) {
		return nil, r.damaged("it is cut short")
	}
	r.sum.Write(r.payload.Bytes())
	return r.payload.Bytes(), err
}

// data reads the blocks of a file of that size, which come in order, and the checksum after them.
func (r *reader) data(size int64, pages fsutil.PageSink) error {
	for next := int64(0); ; {
		kind, payload, err := r.frame()
		if err != nil || kind == frameChecksum {
			return err
		} else if kind != frameData || len(payload) < offsetBytes {
			return r.damaged("it has no checksum")
		}
		offset := int64(binary.BigEndian.Uint64(payload))
		r.block, err = r.unpacker.DecodeAll(payload[offsetBytes:], r.block[:0])
		if length := int64(len(r.block)); err != nil || length == 0 || offset < next || offset > size-length {
			return r.damaged("a block does not fit")
		} else if err := pages(offset, r.block); err != nil {
			return err
		}
		next = offset + int64(len(r.block))
	}
}

func (r *reader) admit(e entry) error {
	_, repeated := r.isFolder[e.Path]
	linksToFolder, linksToKnown := r.isFolder[e.LinkTo]
	isFile := !e.Folder && e.LinkTo == ""
	switch r.place = e.Path; {
	case len(e.Path) > maxPathBytes || !fs.ValidPath(e.Path) || strings.ContainsRune(e.Path, 0):
		return r.damaged("that is no path within a data folder")
	case repeated || !r.isFolder[path.Dir(e.Path)]:
		return r.damaged("it comes twice, or before its folder")
	case e.LinkTo != "" && (e.Folder || !linksToKnown || linksToFolder):
		return r.damaged(fmt.Sprintf("it links to %.200q, which is no earlier file", e.LinkTo))
	case e.Mode != e.Mode.Perm() || e.Bytes < 0 || !isFile && e.Bytes != 0:
		return r.damaged("it has a mode or a size that no backup has")
	case path.Base(e.Path) == runtime.RunFolder && strings.Count(e.Path, "/") == 2:
		// A server would take the processes that are recorded there for its own, or end them.
		return r.damaged("it belongs to a live machine")
	}
	r.isFolder[e.Path] = e.Folder
	return nil
}
