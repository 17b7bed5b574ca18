package backup

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Write writes all that is in a folder.
func Write(to io.Writer, dir string, manifest Manifest) error {
	w, err := newWriter(to, format)
	if err != nil {
		return err
	} else if err := cmp.Or(w.json(frameManifest, manifest), w.checksum()); err != nil {
		return err
	}
	if err := filepath.WalkDir(dir, func(path string, found fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		info, err := found.Info()
		if err != nil {
			return err
		}
		return cmp.Or(w.add(path, path[len(dir)+1:], info), w.checksum())
	}); err != nil {
		return err
	}
	return w.end()
}

type writer struct {
	out    *bufio.Writer
	sum    hash.Hash
	packer *zstd.Encoder
	packed []byte
	names  map[[2]uint64]string // by device and inode
}

func newWriter(to io.Writer, format int) (*writer, error) {
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(maxBlockBytes), zstd.WithEncoderCRC(false))
	w := &writer{out: bufio.NewWriter(to), sum: sha256.New(), packer: packer, names: map[[2]uint64]string{}}
	return w, cmp.Or(err, w.write(fmt.Appendln(nil, magic+fmt.Sprint(format))))
}

func (w *writer) write(data []byte) error {
	w.sum.Write(data)
	_, err := w.out.Write(data)
	return err
}

func (w *writer) head(kind byte, length int) error {
	return w.write(binary.BigEndian.AppendUint32([]byte{kind}, uint32(length)))
}

func (w *writer) frame(kind byte, payload []byte) error {
	return cmp.Or(w.head(kind, len(payload)), w.write(payload))
}

func (w *writer) json(kind byte, value any) error {
	payload, err := json.Marshal(value)
	return cmp.Or(err, w.frame(kind, payload))
}

func (w *writer) checksum() error {
	return cmp.Or(w.head(frameChecksum, sha256.Size), w.write(w.sum.Sum(nil)))
}

func (w *writer) end() error { return cmp.Or(w.frame(frameEnd, nil), w.checksum(), w.out.Flush()) }

func (w *writer) add(path, name string, info fs.FileInfo) error {
	stat := info.Sys().(*syscall.Stat_t)
	inode := [2]uint64{stat.Dev, stat.Ino}
	switch {
	case !utf8.ValidString(name) || !info.IsDir() && !info.Mode().IsRegular():
		return fmt.Errorf("cannot back up %q: a backup has only files and folders, with names in UTF-8", name)
	case info.IsDir():
		return w.json(frameEntry, entry{Path: name, Folder: true})
	case w.names[inode] != "":
		return w.json(frameEntry, entry{Path: name, LinkTo: w.names[inode]})
	}
	w.names[inode] = name
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := w.json(frameEntry, entry{Path: name, Mode: info.Mode().Perm(), Bytes: info.Size(), Modified: info.ModTime().UTC()}); err != nil {
		return err
	}
	return fsutil.EachExtent(file, func(offset int64, data []byte) error {
		// A build's log may have grown.
		return w.data(offset, data[:max(0, min(int64(len(data)), info.Size()-offset))])
	})
}

func (w *writer) data(offset int64, data []byte) error {
	for block := range slices.Chunk(data, maxBlockBytes) {
		w.packed = w.packer.EncodeAll(block, binary.BigEndian.AppendUint64(w.packed[:0], uint64(offset)))
		if err := w.frame(frameData, w.packed); err != nil {
			return err
		}
		offset += int64(len(block))
	}
	return nil
}
