package image

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const templateFormat = 1

// Template is an immutable root file system with its settings.
type Template struct {
	Digest string   `json:"digest"` // "sha256:<hex>" of its stored JSON
	Layers []string `json:"layers"` // digests of the uncompressed tars, lowest first
	Config Config   `json:"config"`
	Owner  string   `json:"owner,omitempty"` // as in Store.Of
}

// manifest is a template as stored: compact JSON, with Env in key order.
type manifest struct {
	Format int      `json:"format"`
	Layers []string `json:"layers"`
	Config Config   `json:"config"`
	Owner  string   `json:"owner,omitempty"`
}

// Add stores a template made of layers that AddLayer returned. Equal layers, settings and owners give the same digest on any
// machine; the inputs are recorded beside it.
func (s *Store) Add(layers []string, config Config, inputs ...Input) (Template, error) {
	if len(layers) > MaxLayers {
		return Template{}, errs.New(errs.TooLarge, "the template has %d layers; the limit is %d: merge some", len(layers), MaxLayers)
	}
	for _, layer := range layers {
		if !s.KeepLayer(layer) {
			return Template{}, missingLayer(layer)
		}
	}
	if err := config.Validate(); err != nil {
		return Template{}, err
	}
	data, err := json.Marshal(manifest{templateFormat, append([]string{}, layers...), config, s.owner})
	if err != nil {
		return Template{}, err
	}
	digest := digestOf(data)
	if err := s.recordInputs(digest, inputs); err != nil {
		return Template{}, err
	}
	file := s.manifestPath(digest)
	if err := makeParent(file); err != nil {
		return Template{}, err
	}
	if err := fsutil.WriteFile(file, data, 0o600); err != nil {
		return Template{}, fmt.Errorf("store the template: %w", err)
	}
	return s.Get(digest)
}

// Get returns the template that has that whole digest.
func (s *Store) Get(digest string) (Template, error) {
	file := s.manifestPath(digest)
	data, err := s.Manifest(digest)
	if err != nil {
		return Template{}, err
	}
	var stored manifest
	if err := decodeVersioned(file, data, templateFormat, &stored); err != nil {
		return Template{}, err
	}
	return Template{Digest: digest, Layers: stored.Layers, Config: stored.Config, Owner: stored.Owner}, nil
}

// Manifest returns a template as it is stored.
func (s *Store) Manifest(digest string) ([]byte, error) {
	if !digestPattern.MatchString(digest) {
		return nil, errs.Field("template", "a digest is sha256: and 64 lower-case hexadecimal digits")
	}
	data, err := os.ReadFile(s.manifestPath(digest))
	if errors.Is(err, fs.ErrNotExist) && s.cluster != nil {
		if data, err = s.records.Read(manifestName(digest)); err == nil {
			err = s.KeepManifest(data)
		}
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, notFound("no template has the digest %s: run `hutch setup`, or import it again", digest)
	case err == nil && digestOf(data) != digest:
		return nil, errs.New(errs.Precondition, "%s is damaged: run `hutch setup`, or import it again", s.manifestPath(digest))
	default:
		return data, err
	}
}

// KeepManifest stores what another store's Manifest gave, or makes it young again. The template may then lack its layers.
func (s *Store) KeepManifest(data []byte) error {
	file := s.manifestPath(digestOf(data))
	if touch(file) {
		return nil
	}
	return cmp.Or(makeParent(file), fsutil.WriteFile(file, data, 0o600))
}

// decodeVersioned reads the format first, since a newer one may have another shape.
func decodeVersioned(file string, data []byte, known int, value any) error {
	var head struct {
		Format int `json:"format"`
	}
	err := json.Unmarshal(data, &head)
	if err == nil {
		if err := checkFormat(file, head.Format, known); err != nil {
			return err
		}
		err = json.Unmarshal(data, value)
	}
	if err != nil {
		return errs.New(errs.Precondition, "%s is damaged (%w): restore it from a backup", file, err)
	}
	return nil
}

func manifestName(digest string) string { return nameOf("manifests", digest, ".json") }

func (s *Store) manifestPath(digest string) string { return filepath.Join(s.dir, manifestName(digest)) }

func digestOf(data []byte) string { return fmt.Sprintf("%s%x", digestPrefix, sha256.Sum256(data)) }

func notFound(format string, args ...any) error {
	return errs.New(errs.NotFound, format, args...).With("resource", "template")
}
