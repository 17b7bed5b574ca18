package build

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// defaultDockerfiles are looked for in this order.
var defaultDockerfiles = []string{"Dockerfile", "dockerfile", "Containerfile"}

// wildcard matches a pattern that has one which is not escaped.
var wildcard = regexp.MustCompile(`(?s)^(\\.|[^\\])*[*?[]`)

// readContext returns the files that COPY sees, and the Dockerfile, which is at that path in the archive if one is given.
func readContext(ctx context.Context, archive io.Reader, name string, files *spool) (*tree, []byte, error) {
	t, err := readArchive(ctx, archive, files)
	if err != nil {
		return nil, nil, prefixed("the context", err)
	}
	candidates := defaultDockerfiles
	if name != "" {
		candidates = []string{name}
	}
	name, text, err := t.readFirst(files, candidates...)
	if err != nil {
		return nil, nil, err
	} else if name == "" {
		return nil, nil, errs.Field("dockerfile", "the context has no file %.200q", candidates[0])
	}
	_, patterns, err := t.readFirst(files, name+dockerfile.IgnoreSuffix, dockerfile.IgnoreSuffix)
	if err != nil {
		return nil, nil, err
	}
	ignored, err := dockerfile.ParseIgnore(patterns)
	if err != nil {
		return nil, nil, err
	}
	delete(t.root.children, PackedDockerfile)
	delete(t.root.children, PackedDockerfile+dockerfile.IgnoreSuffix)
	t.root = without(ctx, ignored, t.root, "")
	return t, text, context.Cause(ctx)
}

// readFirst reads the first of the names that is a file, up to a little past the limit of a Dockerfile.
func (t *tree) readFirst(files *spool, names ...string) (found string, text []byte, err error) {
	for _, name := range names {
		if _, n, _ := t.resolve(name, true); n != nil && n.kind == tar.TypeReg {
			text, err = io.ReadAll(io.LimitReader(files.open(n.content), dockerfile.MaxBytes+1))
			return name, text, err
		}
	}
	return "", nil, nil
}

// without returns a copy of a folder that lacks what the filter excludes. It is cut short if ctx ends.
func without(ctx context.Context, filter dockerfile.Filter, dir *node, prefix string) *node {
	kept := *dir
	kept.children = map[string]*node{}
	for base, child := range dir.children {
		if ctx.Err() != nil {
			break
		}
		name := path.Join(prefix, base)
		excluded := filter.Excludes(name)
		if child.isDir() && (!excluded || filter.MayInclude(name)) {
			child = without(ctx, filter, child, name)
			excluded = excluded && len(child.children) == 0
		}
		if !excluded {
			kept.children[base] = child
		}
	}
	return &kept
}

// source is a file or folder that a COPY names.
type source struct {
	name string // the last element of its path, before any link is followed
	*node
	// owned is for files whose owners count. Those of the context belong to root.
	owned bool
}

// find returns what a path names, or all that a pattern matches. Neither can climb out of the tree.
func (t *tree) find(pattern string) ([]source, error) {
	pattern = path.Clean("/" + pattern)
	paths := []string{pattern}
	// A name such as [id].js is taken as it is, if there is such a file.
	if _, literal, _ := t.resolve(pattern, false); literal == nil && strings.ContainsAny(pattern, `*?[\`) {
		matches, err := t.glob(pattern)
		if err != nil {
			return nil, err
		} else if len(matches) > 0 || wildcard.MatchString(pattern) { // only a wildcard may match nothing
			paths = matches
		}
	}
	var found []source
	for _, name := range paths {
		_, n, err := t.resolve(name, true)
		if err != nil {
			return nil, err
		} else if n == nil {
			return nil, t.missing(name)
		}
		found = append(found, source{name: path.Base(name), node: n})
	}
	return found, nil
}

func (t *tree) missing(name string) error {
	what := fmt.Sprintf("there is no %.200q", name[1:])
	if _, link, _ := t.resolve(name, false); link != nil {
		what = fmt.Sprintf("%.200q is a link to %.200q, which is not", name[1:], link.target)
	}
	return errs.New(errs.Invalid, "%s", what).With("reason", reasonNoSource)
}

func (t *tree) glob(pattern string) ([]string, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, invalid("the pattern %.200q is malformed", pattern[1:])
	}
	paths := []string{"/"}
	for element := range strings.FieldsFuncSeq(pattern, isSlash) {
		var matches []string
		for _, dir := range paths {
			if _, n, _ := t.resolve(dir, true); n.isDir() {
				for _, name := range n.names() {
					if matched, _ := path.Match(element, name); matched {
						matches = append(matches, path.Join(dir, name))
					}
				}
			}
			// Links to their own folder multiply the matches at each level.
			if len(matches) > maxMatches {
				return nil, errs.New(errs.TooLarge, "%.200q matches over %d files: copy their folder", pattern[1:], maxMatches)
			}
		}
		paths = matches
	}
	return paths, nil
}

// digestOf covers all that a COPY keeps of files in the spool but their times, so a fresh checkout has the same one.
func digestOf(sources ...source) string {
	sum, numbers := sha256.New(), map[*node]int{}
	var describe func(name string, n *node)
	describe = func(name string, n *node) {
		// Links can lead many sources to one folder.
		if number, seen := numbers[n]; seen {
			fmt.Fprintf(sum, "%q = %d;", name, number)
			return
		}
		numbers[n] = len(numbers)
		fmt.Fprintf(sum, "%q %c %o %q %d %d %q %t %d;", name, n.kind, n.mode, n.target, n.major, n.minor, n.xattrs, n.implied, len(n.children))
		if n.content != nil {
			sum.Write(n.content.sum[:])
		}
		for _, child := range n.names() {
			describe(child, n.children[child])
		}
	}
	for _, s := range sources {
		describe(s.name, s.node)
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

// prefixed says what an error is about, and keeps its class.
func prefixed(subject string, err error) error {
	cause := errs.From(err)
	named := errs.New(cause.Class, "%s: %w", subject, err)
	named.Details = cause.Details
	return named
}
