package build

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const (
	// maxSpoolBytes bounds the context, what ADD unpacks and what COPY takes from other stages, together.
	maxSpoolBytes = 32 << 30
	bufferBytes   = 256 << 10
)

// spool holds the bytes of all files that a build reads, in one file of the host. That has no name, so a crash leaves
// nothing behind.
type spool struct {
	file   *os.File
	size   int64
	buffer []byte
}

func newSpool(dir string) (*spool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &spool{file: file, buffer: make([]byte, bufferBytes)}, nil
}

// fill gives content its bytes, which are all of r.
func (s *spool) fill(c *content, r io.Reader) error {
	if c.size > maxSpoolBytes-s.size {
		return errs.New(errs.TooLarge, "the files that the build reads are over the limit of %d GiB: leave some out", maxSpoolBytes>>30)
	}
	sum := sha256.New()
	_, err := io.CopyBuffer(io.MultiWriter(io.NewOffsetWriter(s.file, s.size), sum), r, s.buffer)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return errs.New(errs.Exhausted, "the data folder's disk is full: free some space")
	}
	*c = content{size: c.size, offset: s.size, sum: [sha256.Size]byte(sum.Sum(nil))}
	s.size += c.size
	return err
}

func (s *spool) open(c *content) io.Reader { return io.NewSectionReader(s.file, c.offset, c.size) }

func (s *spool) copyTo(w io.Writer, c *content) error {
	_, err := io.CopyBuffer(w, s.open(c), s.buffer)
	return err
}

// fetch brings in the content of files that are still in layers, with one pass over each of those.
func (s *spool) fetch(ctx context.Context, store *image.Store, files ...*node) error {
	wanted := map[string]map[int][]*content{}
	for _, n := range files {
		if c := n.content; c != nil && c.layer != "" {
			if wanted[c.layer] == nil {
				wanted[c.layer] = map[int][]*content{}
			}
			wanted[c.layer][c.entry] = append(wanted[c.layer][c.entry], c)
		}
	}
	for digest, entries := range wanted {
		if err := store.ReadLayer(ctx, digest, func(r io.Reader) error {
			return eachEntry(r, func(entry int, _ *tar.Header, data io.Reader) (err error) {
				for i, c := range entries[entry] {
					if i == 0 {
						err = s.fill(c, data)
					}
					*c = *entries[entry][0]
				}
				return err
			})
		}); err != nil {
			return err
		}
	}
	return nil
}
