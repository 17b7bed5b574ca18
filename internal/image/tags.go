package image

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	tagsFormat = 1
	maxListed  = 8
)

// index is the content of tags.json.
type index struct {
	Format int                `json:"format"`
	Names  map[string]history `json:"names"`

	owner string
}

type history struct {
	Tags    map[string]string `json:"tags"`
	Digests []string          `json:"digests"` // all that a tag of this name has pointed to, oldest first

	CreatedAt time.Time `json:"created_at,omitzero"`
	UpdatedAt time.Time `json:"updated_at,omitzero"`
}

// CheckTag refuses a reference that Tag would.
func CheckTag(reference string) error {
	_, err := parseTag(reference)
	return err
}

func parseTag(reference string) (ref, error) {
	r, err := parseReference(reference)
	if err == nil && r.tag == "" {
		err = errs.Field("template", "%q names a digest, which cannot move: give name or name:tag", reference)
	}
	return r, err
}

// Tag points "name" or "name:tag" at a stored template, and at once any more tags of that name.
func (s *Store) Tag(reference, digest string, moreTags ...string) error {
	r, err := parseTag(reference)
	if err != nil {
		return err
	}
	for _, tag := range moreTags {
		if err := CheckTag(r.name + ":" + tag); err != nil {
			return err
		}
	}
	tags := append([]string{r.tag}, moreTags...)
	if _, err := s.Get(digest); err != nil {
		return err
	}
	return s.changeIndex(func(known index) (changed bool, _ error) {
		named := known.Names[r.name]
		if !slices.ContainsFunc(tags, func(tag string) bool { return named.Tags[tag] != digest }) {
			return false, nil
		}
		if named.UpdatedAt = s.now().UTC(); len(named.Digests) == 0 {
			named.Tags, named.CreatedAt = map[string]string{}, named.UpdatedAt
		}
		for _, tag := range tags {
			named.Tags[tag] = digest
		}
		if !slices.Contains(named.Digests, digest) {
			named.Digests = append(named.Digests, digest)
		}
		known.Names[r.name] = named
		return true, nil
	})
}

// changeIndex may call change again.
func (s *Store) changeIndex(change func(index) (changed bool, err error)) error {
	return s.records.Change(s.indexName(), func(old []byte) ([]byte, error) {
		known, err := s.decodeIndex(old)
		if err != nil {
			return nil, err
		} else if changed, err := change(known); err != nil || !changed {
			return nil, err
		}
		return document.JSON(known)
	})
}

// Resolve finds the template that "name", "name:tag" or "name@sha256:<12 to 64 hex>" refers to. A bare name means
// the tag "latest". A digest that the name once had still resolves after its tag has moved.
func (s *Store) Resolve(reference string) (Template, error) {
	r, err := parseReference(reference)
	if err != nil {
		return Template{}, err
	}
	known, err := s.readIndex()
	if err != nil {
		return Template{}, err
	}
	digest, err := known.find(r)
	if err != nil {
		return Template{}, err
	}
	return s.Get(digest)
}

func (x index) find(r ref) (string, error) {
	named, ok := x.Names[r.name]
	switch {
	case len(x.Names) == 0 && x.owner != "":
		return "", notFound("template %q not found: import or build it", r)
	case len(x.Names) == 0:
		return "", notFound("template %q not found, and there are none yet: run `hutch setup`", r)
	case !ok:
		return "", notFound("template %q not found; known templates: %s", r, someKeys(x.Names))
	case r.tag != "":
		if digest, ok := named.Tags[r.tag]; ok {
			return digest, nil
		}
		return "", notFound("template %q not found; the tags of %s are: %s", r, r.name, someKeys(named.Tags))
	}
	matches := slices.DeleteFunc(slices.Clone(named.Digests), func(digest string) bool {
		return !strings.HasPrefix(digest, r.prefix)
	})
	switch len(matches) {
	case 0:
		return "", notFound("template %q not found: %s never had that digest; its tags are: %s",
			r, r.name, someKeys(named.Tags))
	case 1:
		return matches[0], nil
	}
	return "", errs.Field("template", "%q matches %d digests: give more digits", r, len(matches))
}

func (s *Store) readIndex() (index, error) {
	data, err := s.records.Read(s.indexName())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return index{}, err
	}
	return s.decodeIndex(data)
}

// decodeIndex takes nil for one that has never been written.
func (s *Store) decodeIndex(data []byte) (index, error) {
	known := index{Format: tagsFormat, owner: s.owner}
	if data != nil {
		if err := decodeVersioned(s.indexPath(), data, tagsFormat, &known); err != nil {
			return index{}, err
		}
	}
	if known.Names == nil {
		known.Names = map[string]history{}
	}
	return known, nil
}

func (s *Store) indexName() string {
	if s.owner != "" {
		return filepath.Join(ownersFolder, s.owner+".json")
	}
	return "tags.json"
}

func (s *Store) indexPath() string { return filepath.Join(s.dir, s.indexName()) }

func someKeys[V any](m map[string]V) string {
	keys := slices.Sorted(maps.Keys(m))
	if len(keys) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(keys[:maxListed], ", "), len(keys)-maxListed)
	}
	return strings.Join(keys, ", ")
}
