// Package parcel turns a file into a stream and back, for its way between machines.
//
// The stream is zstd over an fsutil patch of the pages that are not zeros, and the file's digest is the SHA-256 of that patch. So a
// sparse disk costs only what it holds. Both are stored formats.
package parcel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	maxFiles     = 256
	maxFileBytes = 4 << 40
	// maxWindowBytes bounds the memory that a stream can make its reader take.
	maxWindowBytes = 32 << 20
)

var (
	namePattern   = regexp.MustCompile(`^([\w-][\w.-]{0,254}/)?[\w-][\w.-]{0,254}$`)
	digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// ErrDamaged means that a stream is not the file that it should be.
var ErrDamaged = errors.New("the file does not match its digest")

// File describes one. The JSON is a stored format.
type File struct {
	Name string      `json:"name"`
	Mode fs.FileMode `json:"mode"`
	Content
}

// Content is what equal files have in common.
type Content struct {
	Digest string `json:"digest"`
	// Bytes is the length of the patch, which is about what the file takes of a disk.
	Bytes int64 `json:"bytes"`
}

// Check refuses a list that could not be a machine's folder. It is for one that another machine made.
func Check(files []File) error {
	if len(files) == 0 || len(files) > maxFiles {
		return errs.New(errs.Precondition, "a folder of %d files cannot travel, as it must have 1 to %d: delete it", len(files), maxFiles)
	}
	seen := map[string]bool{}
	for _, f := range files {
		seen[filepath.Dir(f.Name)] = true // no file may have a folder's name
	}
	for _, f := range files {
		if !namePattern.MatchString(f.Name) || seen[f.Name] || f.Mode&^0o755 != 0 || !digestPattern.MatchString(f.Digest) || f.Bytes < 0 || f.Bytes > maxFileBytes {
			return errs.New(errs.Precondition, "the file %.80q cannot travel: remove what is not hutch's", f.Name)
		}
		seen[f.Name] = true
	}
	return nil
}

// Pack writes a file's stream.
func Pack(ctx context.Context, to io.Writer, path string) error {
	packer, err := zstd.NewWriter(to, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	return cmp.Or(writePatch(ctx, packer, path), packer.Close())
}

// Unpack makes a new file, durably, or leaves none.
func Unpack(from io.Reader, path string, f File) error {
	target, err := os.CreateTemp(filepath.Dir(path), fsutil.TempPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(target.Name()) //nolint:errcheck // it has been renamed, or goes with its folder
	defer target.Close()
	source := watch(from, f.Content)
	if err := source.read(func(patch io.Reader) error { return fsutil.ApplyPatch(target, patch) }); errors.Is(err, ErrDamaged) {
		// A sender that uses Copy learns of the damage only at the end, and can then say more about it.
		_, _ = io.Copy(io.Discard, source)
		return cmp.Or(source.err, err)
	} else if err != nil {
		return err
	} else if err := cmp.Or(target.Chmod(f.Mode), target.Sync()); err != nil {
		return err
	}
	// A child that was forked meanwhile holds the file open for writing until it has started, and Linux would refuse to run it.
	syscall.ForkLock.Lock()
	err = target.Close()
	syscall.ForkLock.Unlock()
	if err != nil {
		return err
	}
	return fsutil.Rename(target.Name(), path)
}

// Copy passes a stream on as it is, and then fails if that was not the content.
func Copy(to io.Writer, from io.Reader, want Content) error {
	return watch(io.TeeReader(from, to), want).read(func(patch io.Reader) error {
		_, err := io.Copy(io.Discard, patch)
		return err
	})
}

// read returns a failure of the source, or of the host's disk, as it is. Any other is ErrDamaged.
func (w *watched) read(consume func(patch io.Reader) error) error {
	unpacker, err := zstd.NewReader(w, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindowBytes))
	if err != nil {
		return err
	}
	defer unpacker.Close()
	found := newSummer()
	err = consume(io.TeeReader(io.LimitReader(unpacker, w.want.Bytes+1), found))
	_, ofDisk := errors.AsType[*fs.PathError](err)
	switch {
	case w.err != nil:
		return w.err
	case ofDisk && !errors.Is(err, syscall.EFBIG): // a damaged patch may give a size that no file can have
		return err
	case err != nil || found.content() != w.want:
		return ErrDamaged
	default:
		return nil
	}
}

// watched remembers its source's failure, which a decoder would pass for damage. It also ends a stream that is all padding.
type watched struct {
	from io.Reader
	want Content
	room int64
	err  error
}

func watch(from io.Reader, want Content) *watched {
	return &watched{from: from, want: want, room: want.Bytes + want.Bytes/64 + 1<<20}
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.from.Read(p)
	if w.room -= int64(n); w.room < 0 {
		return 0, ErrDamaged
	} else if err != nil && err != io.EOF { //nolint:errorlint // a connection that breaks gives it wrapped
		w.err = err
	}
	return n, err
}

type summer struct {
	hash  hash.Hash
	bytes int64
}

func newSummer() *summer { return &summer{hash: sha256.New()} }

func (s *summer) Write(p []byte) (int, error) {
	s.bytes += int64(len(p))
	return s.hash.Write(p)
}

func (s *summer) content() Content { return Content{hex.EncodeToString(s.hash.Sum(nil)), s.bytes} }
