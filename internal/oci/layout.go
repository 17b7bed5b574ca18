package oci

import (
	"context"
	"encoding/json"
	"io"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const maxImages = 4096

func (p parts) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return p.blob(ctx, digest)
}

func (p parts) blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	file, err := p.open(path.Join("blobs", digest.Algorithm, digest.Hex))
	return io.NopCloser(file), err
}

func (p parts) fromLayout(ctx context.Context, selected string) (source, error) {
	data, err := p.read("index.json")
	if err != nil {
		return source{}, err
	}
	var index document
	if err := json.Unmarshal(data, &index); err != nil {
		return source{}, malformed("its index.json cannot be read (%w)", err)
	}
	// A layout's index lists either several images, or one image for several platforms.
	named, err := selectImages(index.Manifests, selected, func(m v1.Descriptor) []string {
		return []string{m.Annotations["io.containerd.image.name"], m.Annotations["org.opencontainers.image.ref.name"], m.Digest.String()}
	}, func(a, b v1.Descriptor) bool {
		return a.Digest == b.Digest || a.Platform != nil && b.Platform != nil && !a.Platform.Equals(*b.Platform)
	})
	if err != nil {
		return source{}, err
	}
	return followIndex(ctx, p, named, maxIndexDepth)
}

// savedImage is an item of the manifest.json that `docker save` writes.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// savedImages is empty for a root file system, which may have a manifest.json of another kind.
func (p parts) savedImages() (images []savedImage) {
	data, err := p.read("manifest.json")
	if err != nil || json.Unmarshal(data, &images) != nil || slices.ContainsFunc(images, func(i savedImage) bool { return i.Config == "" }) {
		return nil
	}
	return images
}

func (p parts) fromSaved(images []savedImage, selected string) (s source, err error) {
	images, err = selectImages(images, selected,
		func(i savedImage) []string { return append(slices.Clip(i.RepoTags), digestInName(i.Config)) },
		func(a, b savedImage) bool { return a.Config == b.Config })
	if err != nil {
		return s, err
	}
	if s.config, err = p.read(images[0].Config); err != nil {
		return s, err
	}
	if want := digestInName(images[0].Config); want != "" && want != digestOf(s.config) {
		return s, mismatch(want)
	}
	for _, name := range images[0].Layers {
		s.layers = append(s.layers, func(ctx context.Context) (io.ReadCloser, error) {
			file, err := p.open(name)
			digest, unnamed := v1.NewHash(digestInName(name))
			if err != nil || unnamed != nil || !strings.HasPrefix(name, "blobs/") {
				return io.NopCloser(file), err
			}
			return openChecked(ctx, p.blob, v1.Descriptor{Digest: digest, Size: file.Size()})
		})
	}
	return s, nil
}

// digestInName reads blobs/sha256/HEX, HEX.json or sha256:HEX, and returns "" for any other name.
func digestInName(name string) string {
	digest, err := v1.NewHash("sha256:" + strings.TrimSuffix(strings.TrimPrefix(path.Base(name), "sha256:"), ".json"))
	if err != nil {
		return ""
	}
	return digest.String()
}

// selectImages returns those that have the selected name, or all for "". They must be forms of one image.
func selectImages[T any](all []T, selected string, namesOf func(T) []string, alike func(a, b T) bool) (chosen []T, err error) {
	if len(all) > maxImages {
		return nil, errs.New(errs.TooLarge, "the archive lists %d images; the limit is %d: save fewer", len(all), maxImages)
	}
	var known []string
	for _, item := range all {
		names := slices.DeleteFunc(slices.Clone(namesOf(item)), func(name string) bool { return name == "" })
		known = append(known, names[:min(1, len(names))]...)
		if selected == "" || slices.ContainsFunc(names, func(name string) bool {
			return strings.HasSuffix("/"+name, "/"+selected) || strings.HasSuffix("/"+name, "/"+selected+":latest")
		}) {
			chosen = append(chosen, item)
		}
	}
	if len(chosen) == 0 && selected != "" {
		return nil, errs.Field("image", "the archive has no %.200q, but %.1000s", selected, strings.Join(known, ", "))
	}
	for i, item := range chosen {
		if slices.ContainsFunc(chosen[:i], func(other T) bool { return !alike(item, other) }) {
			return nil, errs.Field("image", "the archive holds several: select one (--image) of %.1000s", strings.Join(known, ", "))
		}
	}
	return chosen, nil
}
