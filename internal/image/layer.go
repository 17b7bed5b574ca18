package image

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// AddLayer stores a tar, which may be compressed with gzip, XZ or zstd, and returns the digest of its uncompressed
// bytes. The tar must be whole, and within MaxLayerBytes and MaxLayerEntries.
func (s *Store) AddLayer(ctx context.Context, tar io.Reader) (digest string, err error) {
	return s.addLayer(ctx, tar, "")
}

// AddLayerAs is AddLayer for a tar whose digest is known. It stores nothing unless that matches.
func (s *Store) AddLayerAs(ctx context.Context, tar io.Reader, digest string) error {
	if !digestPattern.MatchString(digest) {
		return errs.New(errs.Invalid, "%.80q is not a SHA-256 digest: make the image again", digest)
	}
	_, err := s.addLayer(ctx, tar, digest)
	return err
}

func (s *Store) addLayer(ctx context.Context, tar io.Reader, want string) (digest string, err error) {
	dir, remove, err := s.scratch(ctx)
	if err != nil {
		return "", err
	}
	defer remove()
	file, err := os.OpenFile(filepath.Join(dir, "layer"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	defer file.Close()
	packer, err := zstd.NewWriter(file)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	checkErr := copyArchive(io.MultiWriter(sum, packer), contextReader{ctx, tar},
		limits{bytes: MaxLayerBytes, entries: MaxLayerEntries, anyEnding: want != ""})
	// A cancellation or a full disk also ends the check, but is not the archive's fault.
	for _, err := range []error{ctx.Err(), packer.Close(), checkErr, file.Close()} {
		if err != nil {
			return "", explainHostError(err)
		}
	}
	if digest = digestFrom(sum); want != "" && digest != want {
		return "", errs.New(errs.Invalid, "digest mismatch: the content is %s, not %s: fetch or make the image again", digest, want).
			With("reason", "digest_mismatch")
	}
	// Replacing a copy that is there already repairs a damaged one.
	return digest, publish(file.Name(), s.layerPath(digest))
}

// HasLayer reports whether a layer is stored.
func (s *Store) HasLayer(digest string) bool {
	return digestPattern.MatchString(digest) && fsutil.Exists(s.layerPath(digest))
}

// KeepLayer is HasLayer for a caller that will use the layer: it makes it young again, which collection respects.
func (s *Store) KeepLayer(digest string) bool {
	return digestPattern.MatchString(digest) && (touch(s.layerPath(digest)) || s.cluster != nil && s.cluster.KeepLayer(context.Background(), digest))
}

// ReadLayer passes a layer's uncompressed tar to read, and then checks it against its digest.
func (s *Store) ReadLayer(ctx context.Context, digest string, read func(tar io.Reader) error) error {
	if !digestPattern.MatchString(digest) {
		return missingLayer(digest)
	} else if err := s.fetchLayer(ctx, digest); err != nil {
		return err
	}
	file, err := os.Open(s.layerPath(digest))
	if errors.Is(err, fs.ErrNotExist) {
		return missingLayer(digest)
	} else if err != nil {
		return err
	}
	defer file.Close()
	plain, err := zstd.NewReader(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	sum := sha256.New()
	tar := bufio.NewReaderSize(io.TeeReader(contextReader{ctx, plain}, sum), bufferBytes)
	readErr := read(tar)
	// Damage may be why read failed, so look for it in either case.
	_, drainErr := io.Copy(io.Discard, tar)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(drainErr, new(*fs.PathError)):
		return drainErr
	case drainErr != nil || digestFrom(sum) != digest:
		_ = os.Remove(file.Name()) // An import skips the layers that are there.
		return errs.New(errs.Precondition, "the layer %s is damaged: run `hutch setup`, or import its template again",
			file.Name()).With("layer", digest)
	}
	return readErr
}

// LayerFile is the name of a layer's file in its folder.
func LayerFile(digest string) string { return nameOf("", digest, ".tar.zst") }

func (s *Store) layerPath(digest string) string { return filepath.Join(s.layerDir, LayerFile(digest)) }

func digestFrom(sum hash.Hash) string { return fmt.Sprintf("%s%x", digestPrefix, sum.Sum(nil)) }

func missingLayer(digest string) error {
	return errs.New(errs.Precondition, "the layer %s is missing: run `hutch setup`, or import its template again",
		digest).With("layer", digest)
}

// contextReader fails once its context has ended.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
