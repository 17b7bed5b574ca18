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

// Spool uncompresses a tar into a temporary file for use, and checks it as AddLayer does.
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
	plain := &sparseWriter{file: file}
	buffered := bufio.NewWriterSize(plain, bufferBytes)
	checkErr := copyArchive(buffered, contextReader{ctx, tar}, limits{bytes: MaxLayerBytes, entries: MaxLayerEntries})
	if err := cmp.Or(ctx.Err(), buffered.Flush(), checkErr, file.Truncate(plain.size)); err != nil {
		return explainHostError(err)
	}
	return use(io.NewSectionReader(file, 0, plain.size))
}

// sparseWriter keeps a small archive of a great many zeros from filling the disk on its way to the limit.
type sparseWriter struct {
	file *os.File
	size int64
}

func (w *sparseWriter) Write(p []byte) (int, error) {
	if err := fsutil.WriteSparse(w.file, p, w.size); err != nil {
		return 0, err
	}
	w.size += int64(len(p))
	return len(p), nil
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
