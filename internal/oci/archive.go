package oci

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const (
	// These bound the table of an archive's files. An image's parts have short names, near the top.
	maxParts         = 100_000
	maxPartNameBytes = 256
	maxPartDepth     = 3
	maxLinks         = 8
)

// Upload describes an archive.
type Upload struct {
	// Name is recorded among the template's inputs.
	Name string
	// Image selects one of several, by a name that the archive gives it.
	Image string
}

// Import stores an archive as a template with no name. It is a tar, plain or compressed, that holds an OCI layout, what
// `docker save` writes, or else a root file system.
func Import(ctx context.Context, store *image.Store, content io.Reader, upload Upload, options Options) (t image.Template, err error) {
	sum := sha256.New()
	err = store.Spool(ctx, io.TeeReader(content, sum), func(plain *io.SectionReader) error {
		input := image.Input{Kind: image.InputArchive, Name: upload.Name, Digest: fmt.Sprintf("sha256:%x", sum.Sum(nil))}
		files, err := listParts(plain)
		if err != nil {
			return err
		}
		s, isImage, err := files.find(ctx, upload.Image)
		switch {
		case err != nil:
		case isImage:
			s.inputs, s.local = slices.Insert(s.inputs, 0, input), true
			t, err = s.store(ctx, store, options)
		case upload.Image != "":
			err = errs.Field("image", "the archive is a root tar, with no images to select from")
		default:
			t, err = storeRoot(ctx, store, io.NewSectionReader(plain, 0, plain.Size()), input, options)
		}
		return err
	})
	return t, err
}

func storeRoot(ctx context.Context, store *image.Store, root io.Reader, input image.Input, options Options) (image.Template, error) {
	config, err := options.settings(v1.Config{})
	if err != nil {
		return image.Template{}, err
	}
	layer, err := store.AddLayer(ctx, root)
	if err != nil {
		return image.Template{}, err
	}
	return store.Add([]string{layer}, config, input)
}

// parts are an archive's files, read in place: nothing is unpacked, so no name or link can lead outside.
type parts struct {
	archive *io.SectionReader
	byName  map[string]part
}

type part struct {
	offset, size int64
	link         string // `docker save` writes a repeated layer as one
}

func listParts(archive *io.SectionReader) (parts, error) {
	p := parts{archive, map[string]part{}}
	for entries := tar.NewReader(archive); len(p.byName) < maxParts; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return p, err
		}
		name := path.Clean("/" + header.Name)
		if len(name) > maxPartNameBytes || len(header.Linkname) > maxPartNameBytes || strings.Count(name, "/") > maxPartDepth {
			continue
		}
		switch header.Typeflag {
		case tar.TypeReg:
			offset, _ := archive.Seek(0, io.SeekCurrent) // It cannot fail.
			p.byName[name] = part{offset: offset, size: header.Size}
		case tar.TypeSymlink:
			p.byName[name] = part{link: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			p.byName[name] = part{link: path.Join("/", header.Linkname)}
		}
	}
	return p, nil
}

func (p parts) has(name string) bool {
	_, found := p.byName["/"+name]
	return found
}

func (p parts) open(name string) (*io.SectionReader, error) {
	file, found := p.byName[path.Join("/", name)]
	for links := 0; file.link != "" && links < maxLinks; links++ {
		file, found = p.byName[file.link]
	}
	if !found || file.link != "" {
		return nil, malformed("the archive lacks %.200q", name)
	}
	return io.NewSectionReader(p.archive, file.offset, file.size), nil
}

func (p parts) read(name string) ([]byte, error) {
	file, err := p.open(name)
	if err != nil {
		return nil, err
	} else if file.Size() > MaxDocumentBytes {
		return nil, documentTooLarge()
	}
	return io.ReadAll(file)
}

// find prefers Docker's list, which newer archives have beside a layout, since it names the images as their user did.
func (p parts) find(ctx context.Context, selected string) (s source, isImage bool, err error) {
	switch saved := p.savedImages(); {
	case len(saved) > 0:
		s, err = p.fromSaved(saved, selected)
	case p.has("oci-layout"):
		s, err = p.fromLayout(ctx, selected)
	case p.has("repositories") && p.has("manifest.json"):
		err = malformed("its manifest.json cannot be read")
	default:
		return s, false, nil
	}
	return s, true, err
}
