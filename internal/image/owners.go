package image

import (
	"strings"
)

// Of returns the store as one owner has it, whose name must be fit for a file's. "" is the store's first owner.
//
// Each owner has its own names. What it adds also has a digest of its own, so that owners share no record of inputs and no
// boot snapshot, but only equal layers.
func (s *Store) Of(owner string) *Store { return s.view(func(v *Store) { v.owner = owner }) }

// DropOwner removes all of an owner's names, and leaves their data to Collect.
func (s *Store) DropOwner(owner string) error { return s.records.Remove(s.Of(owner).indexName()) }

const ownersFolder = "owners"

func (s *Store) owners() ([]string, error) {
	files, err := s.records.List(ownersFolder)
	owners := []string{""}
	for _, file := range files {
		if owner, whole := strings.CutSuffix(file, ".json"); whole {
			owners = append(owners, owner)
		}
	}
	return owners, err
}

// namedDigests lists those that any owner has a name for.
func (s *Store) namedDigests() (digests []string, err error) {
	owners, err := s.owners()
	if err != nil {
		return nil, err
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
