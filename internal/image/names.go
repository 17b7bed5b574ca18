package image

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"time"
)

// Name is all that one name refers to.
type Name struct {
	Name                 string
	Versions             []Version // newest first
	CreatedAt, UpdatedAt time.Time
}

// Version is a template under a name. It has no tags if they have all moved on.
type Version struct {
	Digest string
	Tags   []string
}

// Names lists them all, in order.
func (s *Store) Names() (names []Name, err error) {
	known, err := s.readIndex()
	for _, name := range slices.Sorted(maps.Keys(known.Names)) {
		names = append(names, s.describe(name, known.Names[name]))
	}
	return names, err
}

// Lookup describes a name: all of it if the reference is bare, and otherwise the one version that it selects.
func (s *Store) Lookup(reference string) (Name, error) {
	r, err := parseReference(reference)
	if err != nil {
		return Name{}, err
	}
	known, err := s.readIndex()
	if err != nil {
		return Name{}, err
	}
	digests, err := known.selected(r, reference == r.name)
	if err != nil {
		return Name{}, err
	}
	named := known.Names[r.name]
	named.Digests = digests
	return s.describe(r.name, named), nil
}

func (x index) selected(r ref, whole bool) ([]string, error) {
	if named, found := x.Names[r.name]; found && whole {
		return slices.Clone(named.Digests), nil
	}
	digest, err := x.find(r)
	return []string{digest}, err
}

func (s *Store) describe(name string, named history) Name {
	n := Name{Name: name, CreatedAt: named.CreatedAt, UpdatedAt: named.UpdatedAt}
	if n.CreatedAt.IsZero() && len(named.Digests) > 0 {
		n.CreatedAt = s.StoredAt(named.Digests[0])
		n.UpdatedAt = cmp.Or(n.UpdatedAt, n.CreatedAt)
	}
	for _, digest := range slices.Backward(named.Digests) {
		n.Versions = append(n.Versions, Version{digest, named.tagsOf(digest)})
	}
	return n
}

func (h history) tagsOf(digest string) (tags []string) {
	for tag, target := range h.Tags {
		if target == digest {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

// StoredAt is when a template was last imported or built, or zero.
func (s *Store) StoredAt(digest string) time.Time {
	if s.cluster != nil {
		return s.cluster.Records().WrittenAt(manifestName(digest))
	}
	info, err := os.Stat(s.manifestPath(digest))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime().UTC()
}

// LayerBytes is the space that a layer takes, or 0 if it is missing.
func (s *Store) LayerBytes(digest string) int64 {
	info, err := os.Stat(s.layerPath(digest))
	if err != nil && s.cluster != nil {
		return s.cluster.LayerBytes(digest)
	} else if err != nil {
		return 0
	}
	return info.Size()
}

// Veto may refuse that a name loses a digest. last says that no other name has it.
type Veto func(name, digest string, last bool) error

// Untag removes a whole name, one of its tags, or one of its digests with the tags that point to it. A digest goes with
// its last tag. It changes all or nothing, and returns the digests that the name lost, whose data is left to Collect.
func (s *Store) Untag(reference string, veto Veto) (lost []string, err error) {
	r, err := parseReference(reference)
	if err != nil {
		return nil, err
	}
	whole := reference == r.name
	err = s.changeIndex(func(known index) (bool, error) {
		if lost, err = known.selected(r, whole); err != nil {
			return false, err
		}
		named := known.Names[r.name]
		if delete(named.Tags, r.tag); !whole && r.tag != "" && len(named.tagsOf(lost[0])) > 0 {
			lost = nil
		}
		named.UpdatedAt = s.now().UTC()
		known.Names[r.name] = named
		for _, digest := range lost {
			if err := known.drop(r.name, digest, veto); err != nil {
				return false, err
			}
		}
		return true, nil
	})
	return lost, err
}

// DropUntagged removes from every name the digests that its tags have moved on from, unless they are vetoed.
func (s *Store) DropUntagged(veto Veto) error {
	return s.changeIndex(func(known index) (changed bool, _ error) {
		for name, named := range known.Names {
			for _, digest := range slices.Clone(named.Digests) {
				if len(named.tagsOf(digest)) == 0 && known.drop(name, digest, veto) == nil {
					changed = true
				}
			}
		}
		return changed, nil
	})
}

func (x index) drop(name, digest string, veto Veto) error {
	last := true
	for other, named := range x.Names {
		last = last && (other == name || !slices.Contains(named.Digests, digest))
	}
	if err := veto(name, digest, last); err != nil {
		return err
	}
	named := x.Names[name]
	maps.DeleteFunc(named.Tags, func(_, target string) bool { return target == digest })
	named.Digests = slices.DeleteFunc(named.Digests, func(d string) bool { return d == digest })
	if x.Names[name] = named; len(named.Digests) == 0 {
		delete(x.Names, name)
	}
	return nil
}
