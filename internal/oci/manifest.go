package oci

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const maxIndexDepth = 4

// blobs is a registry's repository, or a layout. What it returns is not yet checked.
type blobs interface {
	manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
	blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
}

// document is an index or a manifest. Its fields say which, since its media type is optional.
type document struct {
	Manifests []v1.Descriptor `json:"manifests"`
	Config    *v1.Descriptor  `json:"config"`
	Layers    []v1.Descriptor `json:"layers"`
}

// follow goes from an index or a manifest to the image for this host, through at most depth indexes.
func follow(ctx context.Context, from blobs, data []byte, depth int) (s source, err error) {
	var doc document
	if err := json.Unmarshal(data, &doc); err != nil {
		return s, malformed("a manifest cannot be read (%w)", err)
	}
	if doc.Config == nil {
		return followIndex(ctx, from, doc.Manifests, depth)
	}
	err = s.fill(ctx, from, doc)
	return s, err
}

func followIndex(ctx context.Context, from blobs, manifests []v1.Descriptor, depth int) (source, error) {
	if depth == 0 {
		return source{}, malformed("its indexes nest over %d deep", maxIndexDepth)
	}
	chosen, err := choose(manifests)
	if err != nil {
		return source{}, err
	}
	data, err := readDocument(ctx, from.manifest, chosen)
	if err != nil {
		return source{}, err
	}
	s, err := follow(ctx, from, data, depth-1)
	s.inputs = slices.Insert(s.inputs, 0, image.Input{Kind: image.InputImage, Digest: chosen.Digest.String()})
	return s, err
}

func (s *source) fill(ctx context.Context, from blobs, doc document) (err error) {
	if kind := doc.Config.MediaType; kind != "" && !kind.IsConfig() {
		return errs.New(errs.Invalid, "this is an artifact of the type %.100q: name a container image", kind)
	}
	for _, layer := range doc.Layers {
		s.layers = append(s.layers, func(ctx context.Context) (io.ReadCloser, error) { return openChecked(ctx, from.blob, layer) })
	}
	s.config, err = readDocument(ctx, from.blob, *doc.Config)
	return err
}

// choose prefers the plainest variant of this host's processor, which every such processor runs.
func choose(manifests []v1.Descriptor) (v1.Descriptor, error) {
	var fitting []v1.Descriptor
	var others []string
	for _, m := range manifests {
		switch {
		case m.Platform == nil || runsHere(m.Platform.OS, m.Platform.Architecture):
			fitting = append(fitting, m)
		case m.Platform.OS != "unknown": // BuildKit's attestations
			others = append(others, m.Platform.String())
		}
	}
	if len(fitting) == 0 && len(others) > 0 {
		return v1.Descriptor{}, wrongPlatform(strings.Join(others, ", "))
	} else if len(fitting) == 0 {
		return v1.Descriptor{}, malformed("it lists no image, or has the obsolete manifest schema 1")
	}
	rank := func(m v1.Descriptor) string {
		if m.Platform == nil {
			return "~"
		}
		return m.Platform.Variant
	}
	return slices.MinFunc(fitting, func(a, b v1.Descriptor) int { return strings.Compare(rank(a), rank(b)) }), nil
}

type fetcher func(context.Context, v1.Hash) (io.ReadCloser, error)

func readDocument(ctx context.Context, fetch fetcher, want v1.Descriptor) ([]byte, error) {
	if want.Size > MaxDocumentBytes {
		return nil, documentTooLarge()
	}
	r, err := openChecked(ctx, fetch, want)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func documentTooLarge() error {
	return errs.New(errs.TooLarge, "the image's manifest or settings are over %d MiB: make them smaller", MaxDocumentBytes>>20)
}

// openChecked ignores a descriptor's URLs: they name hosts that the user did not.
func openChecked(ctx context.Context, fetch fetcher, want v1.Descriptor) (io.ReadCloser, error) {
	if want.Digest.Algorithm != "sha256" || want.Size < 0 {
		return nil, malformed("it names a part without a SHA-256 digest and a size")
	}
	if want.Size > image.MaxLayerBytes {
		return nil, errs.New(errs.TooLarge, "it is over %d GiB: make it smaller", image.MaxLayerBytes>>30)
	}
	r, err := fetch(ctx, want.Digest)
	if err != nil {
		return nil, err
	}
	return &checked{ReadCloser: r, want: want, sum: sha256.New()}, nil
}

// checked ends with an error unless its content is what a descriptor says.
type checked struct {
	io.ReadCloser
	want  v1.Descriptor
	sum   hash.Hash
	count int64
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.sum.Write(p[:n])
	c.count += int64(n)
	ended := errors.Is(err, io.EOF)
	switch {
	case ended && c.count < c.want.Size:
		return 0, errs.New(errs.Invalid, "%s is truncated, at %d of %d bytes: fetch or make the image again",
			c.want.Digest, c.count, c.want.Size)
	case c.count > c.want.Size, ended && fmt.Sprintf("%x", c.sum.Sum(nil)) != c.want.Digest.Hex:
		return 0, mismatch(c.want.Digest.String())
	}
	return n, err
}

func mismatch(digest string) error {
	return errs.New(errs.Invalid, "digest mismatch: the content given for %s is something else: fetch or make the image again", digest).
		With("reason", "digest_mismatch")
}
