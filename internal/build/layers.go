package build

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	opaqueMarker  = wire.WhiteoutPrefix + wire.WhiteoutPrefix + ".opq"
	emptyTarBytes = 1024
)

// layer is what a step made. A step that changed nothing has the zero value.
type layer struct {
	Digest string `json:"digest,omitempty"`
	// Bytes is the size of its tar. For a base's layer it is unknown, and 0.
	Bytes int64 `json:"bytes,omitempty"`
}

func digests(layers []layer) []string {
	all := make([]string, len(layers))
	for i, l := range layers {
		all[i] = l.Digest
	}
	return all
}

// eachEntry numbers a tar's entries.
func eachEntry(r io.Reader, visit func(entry int, header *tar.Header, content io.Reader) error) error {
	archive := tar.NewReader(r)
	for entry := 0; ; entry++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil && header.Typeflag != tar.TypeXGlobalHeader {
			err = visit(entry, header, archive)
		}
		if err != nil {
			return err
		}
	}
}

// addLayer lays a stored layer over the tree, as package image does over a folder.
func (t *tree) addLayer(ctx context.Context, store *image.Store, digest string) error {
	// fresh are the layer's own paths, which its whiteouts spare.
	fresh := map[string]bool{}
	return store.ReadLayer(ctx, digest, func(r io.Reader) error {
		return eachEntry(r, func(entry int, header *tar.Header, _ io.Reader) error {
			if name := path.Clean("/" + header.Name); strings.Contains(name, "/"+wire.WhiteoutPrefix) {
				t.whiteOut(name, fresh)
				return nil
			}
			resolved, pending, err := t.add(header)
			if pending != nil {
				pending.layer, pending.entry = digest, entry
			}
			if err == nil {
				markWithFolders(fresh, resolved)
			}
			return err
		})
	})
}

func markWithFolders(marks map[string]bool, name string) {
	for ; name != "/" && !marks[name]; name = path.Dir(name) {
		marks[name] = true
	}
}

func (t *tree) whiteOut(name string, fresh map[string]bool) {
	dir, base := path.Dir(name), path.Base(name)
	parent := t.at(dir)
	if !parent.isDir() {
		return
	}
	markWithFolders(fresh, dir)
	if base != opaqueMarker {
		removeLower(parent, dir, strings.TrimPrefix(base, wire.WhiteoutPrefix), fresh)
		return
	}
	for child := range parent.children {
		removeLower(parent, dir, child, fresh)
	}
}

func removeLower(parent *node, dir, base string, fresh map[string]bool) {
	name := path.Join(dir, base)
	if !fresh[name] {
		delete(parent.children, base)
	} else if n := parent.children[base]; n != nil {
		for child := range n.children {
			removeLower(n, name, child, fresh)
		}
	}
}

// writeLayer writes the files at those paths of a tree. Their content must be in the spool.
func (t *tree) writeLayer(w io.Writer, paths map[string]bool, files *spool) error {
	archive, written := tar.NewWriter(w), map[*node]string{}
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		if strings.HasPrefix(path.Base(name), wire.WhiteoutPrefix) {
			return invalid("a layer cannot hold %.200q, since a name that starts with %s marks a deletion", name, wire.WhiteoutPrefix)
		}
		n := t.at(name)
		header := &tar.Header{
			Format:   tar.FormatPAX, // which alone keeps a time exact
			Typeflag: n.kind, Name: name[1:], Linkname: n.target, Mode: n.mode, Uid: n.uid, Gid: n.gid,
			ModTime: n.modified, Devmajor: n.major, Devminor: n.minor, PAXRecords: n.xattrs,
		}
		if first, seen := written[n]; seen {
			header.Typeflag, header.Linkname = tar.TypeLink, first
		} else if written[n] = header.Name; n.content != nil {
			header.Size = n.content.size
		}
		if err := archive.WriteHeader(header); err != nil {
			return invalid("a layer cannot hold %.200q: %w", name, err)
		}
		if header.Size > 0 {
			if err := files.copyTo(archive, n.content); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

// storeLayer stores the tar that fill writes, within the store's limits.
func storeLayer(ctx context.Context, store *image.Store, fill func(io.Writer) error) (layer, error) {
	r, w := io.Pipe()
	out, filled := &countingWriter{w: w}, make(chan error, 1)
	go func() {
		err := fill(out)
		filled <- err
		w.CloseWithError(err)
	}()
	digest, err := store.AddLayer(ctx, r)
	r.CloseWithError(io.ErrClosedPipe)
	// Whichever side failed first has the reason.
	if fillErr := <-filled; fillErr != nil && !errors.Is(fillErr, io.ErrClosedPipe) {
		return layer{}, fillErr
	} else if err != nil || out.count <= emptyTarBytes {
		return layer{}, err
	}
	return layer{Digest: digest, Bytes: out.count}, nil
}

type countingWriter struct {
	w     io.Writer
	count int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.count += int64(n)
	return n, err
}
