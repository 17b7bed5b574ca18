package image

import (
	"context"
	"errors"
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
