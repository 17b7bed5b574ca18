package build

import (
	"archive/tar"
	"crypto/sha256"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	maxLinks     = 40 // that Linux follows in one path
	maxPathBytes = 4096

	// maxTreeBytes bounds a tree's memory, and so its files to about a million.
	maxTreeBytes = 512 << 20
	nodeBytes    = 350 // a node and its place in a map, without their strings
	recordBytes  = 64  // likewise for an extended attribute

	xattrRecord = "SCHILY.xattr."
)

// node is a file. A hard link is one node under two names.
type node struct {
	kind         byte // a tar's type flag
	mode         int64
	uid, gid     int
	modified     time.Time
	target       string // of a symbolic link
	major, minor int64
	xattrs       map[string]string // as PAX records
	content      *content
	children     map[string]*node
	// implied is for a folder that an archive uses but does not list.
	implied bool
}

// content is a regular file's bytes: in the spool, or until they are fetched, in an entry of a layer.
type content struct {
	size   int64
	offset int64
	sum    [sha256.Size]byte
	layer  string
	entry  int
}

func newFolder() *node {
	return &node{kind: tar.TypeDir, mode: 0o755, modified: time.Unix(0, 0), children: map[string]*node{}, implied: true}
}

// nodeOf copies strings, since each may be a slice of a far larger PAX header.
func nodeOf(header *tar.Header) *node {
	n := &node{kind: header.Typeflag, mode: header.Mode & 0o7777, uid: header.Uid, gid: header.Gid, modified: header.ModTime}
	switch header.Typeflag {
	case tar.TypeDir:
		n.children = map[string]*node{}
	case tar.TypeSymlink:
		n.target = strings.Clone(header.Linkname)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		n.major, n.minor = header.Devmajor, header.Devminor
	default:
		n.kind, n.content = tar.TypeReg, &content{size: header.Size}
	}
	for key, value := range header.PAXRecords {
		if strings.HasPrefix(key, xattrRecord) {
			if n.xattrs == nil {
				n.xattrs = map[string]string{}
			}
			n.xattrs[strings.Clone(key)] = strings.Clone(value)
		}
	}
	return n
}

func (n *node) isDir() bool { return n != nil && n.kind == tar.TypeDir }

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.children)) }

// tree is a file system that exists only in memory. No path in it is ever opened on the host, so neither a name nor a
// link can lead anywhere else.
type tree struct {
	root      *node
	usedBytes int
}

func newTree() *tree { return &tree{root: newFolder()} }

// resolve follows the links in a path, as a guest would, and that at its end if asked. It returns the path that has none,
// and the file that is there, or nil.
func (t *tree) resolve(name string, followLast bool) (string, *node, error) {
	names, nodes := []string{}, []*node{t.root}
	pending, links := strings.Split(path.Clean("/"+name), "/"), 0
	for len(pending) > 0 {
		element, here := pending[0], nodes[len(nodes)-1]
		pending = pending[1:]
		var next *node
		switch {
		case element == "" || element == ".":
			continue
		case here != nil && !here.isDir():
			return "", nil, invalid("%.200q is not a folder", "/"+strings.Join(names, "/"))
		case element == "..":
			depth := max(0, len(names)-1)
			names, nodes = names[:depth], nodes[:depth+1]
			continue
		case here != nil:
			next = here.children[element]
		}
		if next == nil || next.kind != tar.TypeSymlink || len(pending) == 0 && !followLast {
			names, nodes = append(names, element), append(nodes, next)
			continue
		}
		if links++; links > maxLinks {
			return "", nil, invalid("%.200q leads through too many symbolic links", name)
		} else if path.IsAbs(next.target) {
			names, nodes = names[:0], nodes[:1]
		}
		pending = append(strings.Split(next.target, "/"), pending...)
	}
	resolved := "/" + strings.Join(names, "/")
	if len(resolved) >= maxPathBytes {
		return "", nil, invalid("the path %.200q is over the limit of %d bytes", resolved, maxPathBytes-1)
	}
	return resolved, nodes[len(nodes)-1], nil
}

// at follows no link.
func (t *tree) at(name string) *node {
	n := t.root
	for element := range strings.FieldsFuncSeq(name, isSlash) {
		if n = n.children[element]; n == nil {
			return nil
		}
	}
	return n
}

func isSlash(r rune) bool { return r == '/' }

// put sets the file at a resolved path, and has missing folders above it made. A folder over a folder keeps the files.
func (t *tree) put(resolved string, n *node, makeFolder func() *node) error {
	if resolved == "/" {
		return nil // as under Docker, the root's own attributes are fixed
	}
	dir, base := path.Split(resolved)
	parent := t.root
	for element := range strings.FieldsFuncSeq(dir, isSlash) {
		if parent.children[element] == nil {
			parent.children[strings.Clone(element)] = makeFolder()
			t.usedBytes += nodeBytes + len(resolved)
		}
		parent = parent.children[element]
	}
	if old := parent.children[base]; old.isDir() && n.isDir() {
		n.children = old.children
	}
	parent.children[strings.Clone(base)] = n
	t.usedBytes += nodeBytes + len(resolved) + len(n.target)
	for key, value := range n.xattrs {
		t.usedBytes += recordBytes + len(key) + len(value)
	}
	if t.usedBytes > maxTreeBytes {
		return errs.New(errs.TooLarge, "there are too many files, over about a million: make do with fewer")
	}
	return nil
}

// add takes an archive's entry, and returns where it went and the content that it has yet to be given, if any.
func (t *tree) add(header *tar.Header) (string, *content, error) {
	resolved, _, err := t.resolve(header.Name, false)
	if err != nil {
		return "", nil, err
	}
	if header.Typeflag != tar.TypeLink {
		n := nodeOf(header)
		return resolved, n.content, t.put(resolved, n, newFolder)
	}
	_, linked, err := t.resolve(header.Linkname, false)
	if err != nil || linked == nil || linked.isDir() {
		return "", nil, invalid("%.200q is a hard link to %.200q, which is not an earlier file", header.Name, header.Linkname)
	}
	return resolved, nil, t.put(resolved, linked, newFolder)
}

func invalid(format string, args ...any) error { return errs.New(errs.Invalid, format, args...) }
