package image

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// ownerLock is held by a scratch folder's user, so a folder whose lock is free belonged to a killed process.
const ownerLock = "owner.lock"

// scratch makes a private folder, after sweeping those that nobody owns.
func (s *Store) scratch(ctx context.Context) (dir string, remove func(), err error) {
	// This lock keeps a sweep away from a folder that is made but not yet owned.
	unlock, err := s.lock(ctx, "scratch")
	if err != nil {
		return "", nil, err
	}
	defer unlock()
	parent := filepath.Join(s.dir, "tmp")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", nil, err
	}
	sweep(parent)
	if dir, err = os.MkdirTemp(parent, ""); err != nil {
		return "", nil, err
	}
	disown, err := fsutil.TryLock(filepath.Join(dir, ownerLock))
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	return dir, func() {
		_ = os.RemoveAll(dir) // The next sweep tries again.
		disown()
	}, nil
}

// Spool uncompresses a tar into a temporary file for use, and checks it as AddLayer does, within MaxTemplateBytes.
func (s *Store) Spool(ctx context.Context, tar io.Reader, use func(plain *io.SectionReader) error) error {
	dir, remove, err := s.scratch(ctx)
	if err != nil {
		return err
	}
	defer remove()
	file, err := os.Create(filepath.Join(dir, "archive"))
	if err != nil {
		return explainHostError(err)
	}
	defer file.Close()
	buffered := bufio.NewWriterSize(file, bufferBytes)
	checkErr := copyArchive(buffered, contextReader{ctx, tar}, limits{bytes: MaxTemplateBytes, entries: MaxLayerEntries})
	size, fileErr := int64(0), buffered.Flush()
	if fileErr == nil {
		size, fileErr = file.Seek(0, io.SeekCurrent)
	}
	if err := cmp.Or(ctx.Err(), fileErr, checkErr); err != nil {
		return explainHostError(err)
	}
	return use(io.NewSectionReader(file, 0, size))
}

// sweep ignores failures: leftovers waste space, but must not stop new work.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		dir := filepath.Join(parent, entry.Name())
		if disown, err := fsutil.TryLock(filepath.Join(dir, ownerLock)); err == nil {
			_ = os.RemoveAll(dir)
			disown()
		}
	}
}
