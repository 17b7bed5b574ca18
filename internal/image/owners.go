package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Of returns the store as one owner has it, whose name must be fit for a file's. "" is the store's first owner.
//
// Each owner has its own names. What it adds also has a digest of its own, so that owners share no record of inputs and no
// boot snapshot, but only equal layers.
func (s *Store) Of(owner string) *Store { return &Store{dir: s.dir, now: s.now, owner: owner} }

// DropOwner removes all of an owner's names, and leaves their data to Collect.
func (s *Store) DropOwner(owner string) error {
	unlock, err := s.lock(context.Background(), "tags")
	if err != nil {
		return err
	}
	defer unlock()
	return os.RemoveAll(s.ownersIndexPath(owner))
}

func (s *Store) ownersIndexPath(owner string) string {
	return filepath.Join(s.dir, "owners", owner+".json")
}

// namedDigests lists those that any owner has a name for.
func (s *Store) namedDigests() (digests []string, err error) {
	entries, err := os.ReadDir(filepath.Dir(s.ownersIndexPath("")))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	owners := []string{""}
	for _, entry := range entries {
		if owner, whole := strings.CutSuffix(entry.Name(), ".json"); whole {
			owners = append(owners, owner)
		}
	}
	for _, owner := range owners {
		known, err := s.Of(owner).readIndex()
		if err != nil {
			return nil, err
		}
		for _, named := range known.Names {
			digests = append(digests, named.Digests...)
		}
	}
	return digests, nil
}
