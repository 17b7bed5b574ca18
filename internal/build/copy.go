package build

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	maxMatches     = 100_000
	reasonNoSource = "source_not_found"
)

// copy makes the layer of a COPY or an ADD. It needs no sandbox, so it works in a stage that has no program.
func (s *stage) copy(ctx context.Context, c dockerfile.Copy) error {
	var from *stage
	var sources []source
	var inputs any
	var err error
	if c.From == (dockerfile.Origin{}) {
		sources, err = s.sources(ctx, c, s.context, "in the context, or .dockerignore leaves it out")
		inputs = digestOf(sources...)
	} else if from, err = s.origin(ctx, c.From); err == nil {
		inputs = digests(from.layers)
	}
	if err != nil {
		return err
	}
	return s.cached([]any{c, inputs}, func() (layer, error) {
		if from != nil {
			// An index can be large, so only that of the latest source is kept.
			if s.lastSource != nil && s.lastSource != from {
				s.lastSource.forgetFiles()
			}
			s.lastSource = from
			files, err := from.files(ctx)
			if err == nil {
				sources, err = s.sources(ctx, c, files, "in what --from names, where paths start at /")
			}
			if err != nil {
				return layer{}, err
			}
		}
		// BuildKit drops --link beside --chmod, and Dockerfiles rely on that to copy into a link such as /bin.
		return s.edit(ctx, c.Owner, c.Link && c.Mode == nil, func(e *editor) error { return s.place(ctx, e, c, sources) })
	})
}

func (s *stage) makeDir(ctx context.Context, m dockerfile.MakeDir) error {
	// The owner is looked up only if it is needed: a USER may come before the step that adds it.
	return s.cached(m, func() (layer, error) {
		files, err := s.files(ctx)
		if err != nil {
			return layer{}, err
		}
		if _, n, err := files.resolve(m.Path, true); err != nil || n.isDir() {
			return layer{}, err
		}
		return s.edit(ctx, m.Owner, false, func(e *editor) error { return e.copyFolder(newFolder(), m.Path, false, true) })
	})
}

func (s *stage) sources(ctx context.Context, c dockerfile.Copy, from *tree, where string) ([]source, error) {
	excluded, err := dockerfile.NewFilter("--exclude", c.Exclude)
	if err != nil {
		return nil, err
	}
	var all []source
	filtered := map[*node]*node{} // links can lead many matches to one folder
	for _, pattern := range c.Sources {
		found, err := from.find(pattern)
		switch {
		case err != nil && errs.From(err).Detail("reason") == reasonNoSource:
			return nil, errs.New(errs.Invalid, "%w %s%s", err, where, adviceOn(c, pattern, from == s.context)).With("reason", reasonNoSource)
		case err != nil:
			return nil, err
		case len(found) == 0:
			s.note("%.200q matches no file", pattern)
		}
		for _, one := range found {
			if one.owned = from != s.context; one.isDir() && len(c.Exclude) > 0 {
				if filtered[one.node] == nil {
					filtered[one.node] = without(ctx, excluded, one.node, "")
				}
				one.node = filtered[one.node]
			}
			if one.isDir() || !excluded.Excludes(one.name) {
				all = append(all, one)
			}
		}
		if len(all) > maxMatches {
			return nil, errs.New(errs.TooLarge, "the sources match over %d files: copy their folder", maxMatches)
		}
	}
	return all, context.Cause(ctx)
}

// adviceOn names the usual slips behind a source that is missing.
func adviceOn(c dockerfile.Copy, pattern string, inContext bool) string {
	switch {
	case slices.ContainsFunc(c.Sources, func(word string) bool { return strings.HasPrefix(word, "#") }):
		return ": a comment needs a line of its own"
	case strings.Contains(pattern, `\`):
		return ": separate folders with /"
	case inContext && strings.HasPrefix(path.Clean(pattern), ".."):
		return ": a source cannot be outside the context, so build from a folder that holds it"
	}
	return ""
}

func (s *stage) place(ctx context.Context, e *editor, c dockerfile.Copy, sources []source) error {
	e.mode = c.Mode
	for _, doc := range c.Heredocs {
		n, err := s.textFile(doc.Text, 0o644, e.now)
		if err != nil {
			return err
		}
		sources = append(sources, source{name: path.Base(doc.Name), node: n})
	}
	for _, one := range sources {
		if c.Unpack && one.kind == tar.TypeReg {
			if archive, err := readArchive(ctx, s.spool.open(one.content), s.spool); err == nil {
				one = source{node: archive.root, owned: true}
			} else if !errors.Is(err, errNotArchive) {
				return prefixed(one.name, err)
			}
		}
		clear(e.copies) // a file that is named twice becomes two
		_, there, err := e.files.resolve(c.Dest, true)
		switch {
		case err != nil || ctx.Err() != nil:
			return cmp.Or(context.Cause(ctx), err)
		case one.isDir():
			err = e.copyFolder(one.node, c.Dest, one.owned, true)
		case there.isDir() || strings.HasSuffix(c.Dest, "/"):
			err = e.copyFile(one.node, path.Join(c.Dest, one.name), one.owned, false)
		case len(sources) > 1:
			err = invalid("several files cannot all become %.200q: end it with /", c.Dest)
		default:
			err = e.copyFile(one.node, c.Dest, one.owned, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) textFile(text string, mode int64, modified time.Time) (*node, error) {
	n := &node{kind: tar.TypeReg, mode: mode, modified: modified, content: &content{size: int64(len(text))}}
	return n, s.spool.fill(n.content, strings.NewReader(text))
}

// edit makes a layer of the changes that change makes to the stage's files, or to none if it is to stand alone.
func (s *stage) edit(ctx context.Context, ownerSpec string, alone bool, change func(*editor) error) (layer, error) {
	e := &editor{files: newTree(), now: time.Now(), touched: map[string]bool{}, copies: map[*node]*node{}}
	var err error
	if e.owner, err = s.findOwner(ctx, ownerSpec); err == nil && !alone {
		e.files, err = s.files(ctx)
	}
	if err != nil {
		return layer{}, err
	}
	if err := change(e); err != nil {
		return layer{}, err
	}
	var needed []*node
	for name := range e.touched {
		needed = append(needed, e.files.at(name))
	}
	if err := s.spool.fetch(ctx, s.Store, needed...); err != nil {
		return layer{}, err
	}
	made, err := storeLayer(ctx, s.Store, func(w io.Writer) error { return e.files.writeLayer(w, e.touched, s.spool) })
	if made.Digest != "" && !alone {
		s.indexed++ // the tree has it already
	}
	return made, err
}

// editor changes a tree, and notes where.
type editor struct {
	files *tree
	owner *owner
	mode  *int64
	now   time.Time

	touched map[string]bool
	copies  map[*node]*node // by original, so that hard links stay linked
}

func (e *editor) newFolder() *node {
	n := newFolder()
	if n.modified, n.implied = e.now, false; e.owner != nil {
		n.uid, n.gid = e.owner.uid, e.owner.gid
	}
	return n
}

func (e *editor) copyOf(original *node, owned bool) *node {
	if original.implied {
		return e.newFolder()
	} else if n := e.copies[original]; n != nil {
		return n
	}
	n := new(*original)
	if e.owner != nil {
		n.uid, n.gid = e.owner.uid, e.owner.gid
	} else if !owned {
		n.uid, n.gid = 0, 0
	}
	if e.mode != nil && n.kind != tar.TypeSymlink {
		n.mode = *e.mode
	}
	if n.isDir() {
		n.children = map[string]*node{}
	} else {
		e.copies[original] = n
	}
	return n
}

func (e *editor) put(resolved string, n *node) error {
	markWithFolders(e.touched, resolved)
	return e.files.put(resolved, n, e.newFolder)
}

func (e *editor) copyFile(original *node, to string, owned, followLink bool) error {
	resolved, there, err := e.files.resolve(to, followLink)
	if err != nil {
		return err
	} else if there.isDir() {
		return invalid("%.200q is a folder, and a file cannot replace it", resolved)
	}
	return e.put(resolved, e.copyOf(original, owned))
}

// copyFolder merges a folder's files into another. The destination itself keeps its attributes if it is there already.
func (e *editor) copyFolder(original *node, to string, owned, isDestination bool) error {
	resolved, there, err := e.files.resolve(to, true)
	switch {
	case err != nil:
	case there != nil && !there.isDir():
		err = invalid("%.200q is a file, and a folder cannot replace it", resolved)
	case there == nil || !isDestination && !original.implied:
		err = e.put(resolved, e.copyOf(original, owned))
	}
	for _, name := range original.names() {
		if err != nil {
			break
		} else if child := original.children[name]; child.isDir() {
			err = e.copyFolder(child, path.Join(resolved, name), owned, false)
		} else {
			err = e.copyFile(child, path.Join(resolved, name), owned, false)
		}
	}
	return err
}
