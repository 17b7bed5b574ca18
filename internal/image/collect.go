package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Collection says what Collect spares, besides the templates that have a name.
type Collection struct {
	// InUse are the digests of templates that sandboxes came from.
	InUse []string
	// Grace spares what was stored or reused this lately: a build's cache, a failed import's layers, another process's work.
	Grace time.Duration
	// Removed are the digests of templates that a user has removed. They and their layers get no grace.
	Removed []string
}

// Garbage has left the store, and takes space until Free is called.
type Garbage struct {
	// Kept holds the digests of the templates that remain.
	Kept              map[string]bool
	Templates, Layers int
	Bytes             int64
	// Free is apart from Collect because it is slow, and need hold nobody up.
	Free func()

	dir   string
	files int
}

// Collect takes out the templates, layers and root images that nothing needs. Meanwhile the caller must keep its own
// imports, builds and tags from running.
func (s *Store) Collect(ctx context.Context, c Collection) (Garbage, error) {
	keep, err := s.mark(c)
	if err != nil {
		return Garbage{}, err
	}
	g := Garbage{Kept: keep.templates}
	if g.dir, g.Free, err = s.scratch(ctx); err != nil {
		return Garbage{}, err
	}
	// Templates go first, so that a crash leaves none without its layers.
	for _, folder := range []string{"manifests", "inputs", "images", "layers"} {
		if err := s.sweepFolder(folder, keep.files, &g); err != nil {
			g.Free()
			return Garbage{}, err
		}
	}
	return g, nil
}

// marks are what a collection keeps.
type marks struct {
	templates map[string]bool // by digest
	files     map[string]bool // by path
}

func (s *Store) mark(c Collection) (marks, error) {
	keep := marks{map[string]bool{}, map[string]bool{}}
	roots, err := s.namedDigests()
	if err != nil {
		return keep, err
	}
	for _, digest := range append(roots, c.InUse...) {
		if keep.templates[digest] {
			continue
		}
		// A template that cannot be read may need any layer, so that stops the collection.
		if t, err := s.Get(digest); err == nil {
			s.markTemplate(keep, t)
		} else if !errors.Is(err, errs.NotFound) {
			return keep, err
		}
	}
	return keep, s.markYoung(keep, c)
}

func (s *Store) markYoung(keep marks, c Collection) error {
	doomed := map[string]bool{}
	for _, digest := range c.Removed {
		t, _ := s.Get(digest) // One that is gone has no layers.
		for _, layer := range t.Layers {
			doomed[layer] = !keep.files[s.layerPath(layer)]
		}
	}
	isDoomed := func(layer string) bool { return doomed[layer] }
	templates, err := s.youngIn("manifests", c.Grace)
	if err != nil {
		return err
	}
	for _, digest := range templates {
		if keep.templates[digest] || slices.Contains(c.Removed, digest) {
			continue
		}
		if t, err := s.Get(digest); err == nil && !slices.ContainsFunc(t.Layers, isDoomed) {
			s.markTemplate(keep, t)
		}
	}
	layers, err := s.youngIn("layers", c.Grace)
	for _, layer := range slices.DeleteFunc(layers, isDoomed) {
		keep.files[s.layerPath(layer)] = true
	}
	return err
}

func (s *Store) markTemplate(keep marks, t Template) {
	keep.templates[t.Digest] = true
	for _, path := range []string{s.manifestPath(t.Digest), s.inputsPath(t.Digest), s.imagePath(t)} {
		keep.files[path] = true
	}
	for _, layer := range t.Layers {
		keep.files[s.layerPath(layer)] = true
	}
}

func (s *Store) youngIn(folder string, grace time.Duration) (digests []string, err error) {
	entries, err := s.list(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && grace > 0 && s.now().Sub(info.ModTime()) < grace {
			digests = append(digests, digestIn(entry.Name()))
		}
	}
	return digests, err
}

func (s *Store) sweepFolder(folder string, keep map[string]bool, g *Garbage) error {
	entries, err := s.list(folder)
	for _, entry := range entries {
		switch path := filepath.Join(s.dir, folder, entry.Name()); {
		case keep[path]:
		case folder == "images":
			err = errors.Join(err, s.ifUnused(path, g.take))
		default:
			err = errors.Join(err, g.take(path))
		}
		if err != nil {
			break
		}
	}
	return err
}

func (g *Garbage) take(path string) error {
	info, err := os.Lstat(path)
	if err == nil {
		g.files++
		err = os.Rename(path, filepath.Join(g.dir, strconv.Itoa(g.files)))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	g.Bytes += info.Size()
	switch filepath.Base(filepath.Dir(path)) {
	case "manifests":
		g.Templates++
	case "layers":
		g.Layers++
	}
	return nil
}

// list returns a folder's files that are named by a digest, which one that is being written is not.
func (s *Store) list(folder string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !digestPattern.MatchString(digestIn(e.Name())) }), err
}

func digestIn(fileName string) string {
	hex, _, _ := strings.Cut(fileName, ".")
	return digestPrefix + hex
}
