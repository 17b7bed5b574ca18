package oci

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// Pull stores the image that a registry has under a reference, as a template with no name. It fetches only the layers
// that the store lacks.
func Pull(ctx context.Context, store *image.Store, reference string, options Options) (image.Template, error) {
	ref, err := parseReference(reference, options)
	if err != nil {
		return image.Template{}, err
	}
	if _, pinned := ref.(name.Digest); options.RequirePinned && !pinned {
		return image.Template{}, Unpinned(reference)
	}
	auth, err := authenticator(ctx, ref, options.Credentials)
	if err != nil {
		return image.Template{}, err
	}
	connections := newTransport(options.InsecureRegistries)
	defer connections.CloseIdleConnections()
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithTransport(connections), remote.WithUserAgent("hutch"))
	if err != nil {
		return image.Template{}, err
	}
	t, err := repository{ref.Context(), puller}.pull(ctx, store, ref, options)
	if err != nil {
		return t, cmp.Or(ctx.Err(), within(reference, err))
	}
	return t, nil
}

// Unpinned is the error for a base that lacks the digest that it must have.
func Unpinned(reference string) error {
	return errs.New(errs.Invalid, "%q names no digest, and pinned bases are required: add @sha256:<64 hex digits>", reference).
		With("reason", "not_pinned")
}

func parseReference(text string, options Options) (name.Reference, error) {
	registry := cmp.Or(options.DefaultRegistry, name.DefaultRegistry)
	ref, err := name.ParseReference(text, name.WithDefaultRegistry(registry))
	if err != nil || strings.HasPrefix(text, "/") || slices.Contains(strings.Split(text, "/"), "..") || strings.HasPrefix(text, ".") {
		return nil, errs.New(errs.Invalid, "%.300q is not an image's reference: write [HOST/]NAME[:TAG][@sha256:<hex>], in lower case", text)
	}
	if slices.Contains(options.InsecureRegistries, ref.Context().RegistryStr()) {
		return name.ParseReference(text, name.WithDefaultRegistry(registry), name.Insecure)
	}
	return ref, nil
}

type repository struct {
	name   name.Repository
	puller *remote.Puller
}

func (r repository) pull(ctx context.Context, store *image.Store, ref name.Reference, options Options) (image.Template, error) {
	top, err := r.puller.Get(ctx, ref)
	if err != nil {
		return image.Template{}, r.explain(err)
	}
	if len(top.Manifest) > MaxDocumentBytes {
		return image.Template{}, documentTooLarge()
	}
	s, err := follow(ctx, r, top.Manifest, maxIndexDepth)
	if err != nil {
		return image.Template{}, err
	}
	s.inputs = slices.Insert(s.inputs, 0, image.Input{Kind: image.InputImage, Name: ref.String(), Digest: digestOf(top.Manifest)})
	return s.store(ctx, store, options)
}

func (r repository) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	found, err := r.puller.Get(ctx, r.name.Digest(digest.String()))
	if err != nil {
		return nil, r.explain(err)
	}
	return io.NopCloser(bytes.NewReader(found.Manifest)), nil
}

func (r repository) blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	layer, err := r.puller.Layer(ctx, r.name.Digest(digest.String()))
	if err != nil {
		return nil, r.explain(err)
	}
	body, err := layer.Compressed()
	if err != nil {
		return nil, r.explain(err)
	}
	return download{body, r}, nil
}

// download keeps the network's faults from being taken for the archive's.
type download struct {
	io.ReadCloser
	from repository
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a broken connection
		err = d.from.explain(err)
	}
	return n, err
}

func (r repository) explain(err error) error {
	host := r.name.RegistryStr()
	refusal, answered := errors.AsType[*transport.Error](err)
	switch text := err.Error(); {
	// The library has no values for these two.
	case strings.Contains(text, "error verifying"), strings.Contains(text, "does not match requested digest"):
		return errs.New(errs.Invalid, "digest mismatch: %s sent other content than was asked for (%.300s): push the image again", host, text).
			With("reason", "digest_mismatch")
	case !answered:
		return errs.New(errs.Unavailable, "cannot fetch from %s (%.500s): check its address and the server's network, and try again", host, text)
	case refusal.StatusCode == http.StatusUnauthorized, refusal.StatusCode == http.StatusForbidden:
		return errs.New(errs.Forbidden, "%s refused access, or has no such image: check the name, and log in with `docker login %s`", host, host).
			With("reason", "registry_denied")
	case refusal.StatusCode == http.StatusNotFound:
		return errs.New(errs.NotFound, "%s has no such image, or lacks a part of it: check the name and the tag", host).With("resource", "image")
	default:
		return errs.New(errs.Unavailable, "%s failed (%.500s): try again later", host, text)
	}
}
