// Package image stores templates and their layers, and builds the read-only root image that sandboxes mount.
//
// A store's folder holds no absolute path, so it may be moved or cloned:
//
//	tags.json                   each name's tags, and every digest that it has had
//	owners/<owner>.json         the same, for each owner that has names of its own
//	manifests/<hex>.json        a template, named by the digest of these bytes
//	inputs/<hex>.json           what that template was made from
//	layers/<hex>.tar.zst        a layer, named by the digest of the uncompressed tar
//	images/<hex>.v<N>.erofs     a cache: the root image of one list of layers
//	locks/, tmp/                work in progress
//
// Every file appears by a rename, so readers take no lock. Lock order: a root image's lock, then the scratch lock.
package image

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	digestPrefix = "sha256:"
	lockPoll     = 20 * time.Millisecond
)

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// Store is a folder of templates. Several goroutines and processes may use it at once.
type Store struct {
	dir   string
	now   func() time.Time
	owner string
	// records has the names and the inputs. layerDir is dir's own, unless the store is a view.
	records  document.Set
	layerDir string
	// cluster is nil unless the folder is only a cache of what that has.
	cluster Cluster
}

// NewStore returns the store in dir, without touching the folder.
func NewStore(dir string) *Store {
	return &Store{dir: dir, now: time.Now, records: document.Folder(dir), layerDir: filepath.Join(dir, "layers")}
}

func (s *Store) view(change func(*Store)) *Store {
	changed := *s
	change(&changed)
	return &changed
}

// nameOf gives a digest's file its name within the store.
func nameOf(folder, digest, suffix string) string {
	return filepath.Join(folder, strings.TrimPrefix(digest, digestPrefix)+suffix)
}

func (s *Store) pathOf(folder, digest, suffix string) string {
	return filepath.Join(s.dir, nameOf(folder, digest, suffix))
}

// lock waits for the lock of that name. It polls, because flock cannot be cancelled.
func (s *Store) lock(ctx context.Context, name string) (unlock func(), err error) {
	path := s.lockPath(name)
	if err := makeParent(path); err != nil {
		return nil, err
	}
	for {
		unlock, err := fsutil.TryLock(path)
		if !errors.Is(err, fsutil.ErrLocked) {
			return unlock, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

func (s *Store) lockPath(name string) string { return filepath.Join(s.dir, "locks", name) }

// publish moves a finished file to its place, durably.
func publish(from, to string) error {
	if err := errors.Join(fsutil.Sync(from), makeParent(to)); err != nil {
		return err
	}
	return fsutil.Rename(from, to)
}

// touch marks a file as used now, and reports whether it exists.
func touch(path string) bool {
	now := time.Now()
	return os.Chtimes(path, now, now) == nil || fsutil.Exists(path)
}

func makeParent(path string) error { return os.MkdirAll(filepath.Dir(path), 0o700) }

// checkFormat refuses a stored file that this release does not understand.
func checkFormat(path string, found, known int) error {
	switch {
	case found > known:
		return errs.New(errs.Precondition, "%s has format %d, and this hutch reads up to %d: upgrade hutch",
			path, found, known)
	case found < 1:
		return errs.New(errs.Precondition, "%s is damaged (it states no format): restore it from a backup", path)
	}
	return nil
}
