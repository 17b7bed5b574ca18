// Package oci turns container images into templates: from a registry, an OCI layout, an archive of `docker save`, or a
// root tar. It checks every byte against its digest, and opens no path that an image names.
package oci

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const (
	// MaxDocumentBytes bounds an index, a manifest and an image's settings.
	MaxDocumentBytes = 8 << 20

	parallelLayers = 3
)

// Options are those of one import.
type Options struct {
	// RequirePinned refuses a registry's reference that has no digest.
	RequirePinned bool
	// DefaultRegistry serves a reference that names no host. "" is Docker's default.
	DefaultRegistry string
	// InsecureRegistries, as HOST[:PORT], may speak plain HTTP. Those on loopback always may.
	InsecureRegistries []string
	// Credentials are for the reference's registry. Without them, this process's Docker credential files are used.
	Credentials *Credentials
	// ProveLayers reads even the layers that are stored already. Otherwise an image gets one by naming its digest, whoever
	// stored it.
	ProveLayers bool
	// Configure, if set, changes the image's settings before they are stored.
	Configure func(*image.Config)
}

// source is an image, wherever it is.
type source struct {
	config []byte
	layers []opener
	inputs []image.Input
	// local says that the layers are at hand, so that even those that are stored already are worth checking.
	local bool
}

// opener opens a layer, which may be compressed.
type opener func(context.Context) (io.ReadCloser, error)

func (s source) store(ctx context.Context, store *image.Store, options Options) (image.Template, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(s.config))
	if err != nil {
		return image.Template{}, malformed("its settings cannot be read (%w)", err)
	}
	if !runsHere(file.OS, file.Architecture) {
		return image.Template{}, wrongPlatform(file.OS + "/" + file.Architecture)
	}
	if len(file.RootFS.DiffIDs) != len(s.layers) {
		return image.Template{}, malformed("its manifest lists %d layers, and its settings %d", len(s.layers), len(file.RootFS.DiffIDs))
	}
	if len(s.layers) > image.MaxLayers {
		return image.Template{}, errs.New(errs.TooLarge, "the image has %d layers; the limit is %d: merge some", len(s.layers), image.MaxLayers)
	}
	config, err := options.settings(file.Config)
	if err != nil {
		return image.Template{}, err
	}
	layers := make([]string, len(s.layers))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, open := range s.layers {
		layers[i] = file.RootFS.DiffIDs[i].String()
		group.Go(func() error {
			if err := s.storeLayer(groupCtx, store, open, layers[i], options.ProveLayers); err != nil {
				return within(fmt.Sprintf("layer %d of %d", i+1, len(layers)), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return image.Template{}, err
	}
	return store.Add(layers, config, append(s.inputs, image.Input{Kind: image.InputImageConfig, Digest: digestOf(s.config)})...)
}

func (s source) storeLayer(ctx context.Context, store *image.Store, open opener, digest string, prove bool) error {
	stored := !prove && store.KeepLayer(digest)
	if stored && !s.local {
		return nil
	}
	packed, err := open(ctx)
	if err != nil {
		return err
	}
	defer packed.Close()
	if stored {
		return checkCopy(ctx, store, open, packed, digest)
	}
	return store.AddLayerAs(ctx, packed, digest)
}

// checkCopy checks an archive's copy of a stored layer, if it can by one of its digests alone, which is far quicker than
// storing it again.
func checkCopy(ctx context.Context, store *image.Store, open opener, packed io.Reader, digest string) error {
	if _, hasDigest := packed.(*checked); hasDigest {
		_, err := io.Copy(io.Discard, packed)
		return err
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, packed); err != nil || fmt.Sprintf("sha256:%x", sum.Sum(nil)) == digest {
		return err
	}
	again, err := open(ctx)
	if err != nil {
		return err
	}
	defer again.Close()
	return store.AddLayerAs(ctx, again, digest)
}

// settings reads an image's as Docker does.
func (o Options) settings(c v1.Config) (image.Config, error) {
	config := image.Config{
		User: c.User, WorkDir: path.Join("/", c.WorkingDir), Env: map[string]string{},
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, Shell: c.Shell, Labels: c.Labels,
		ExposedPorts: slices.Sorted(maps.Keys(c.ExposedPorts)), Volumes: slices.Sorted(maps.Keys(c.Volumes)),
		StopSignal: c.StopSignal, OnBuild: c.OnBuild,
	}
	for _, variable := range c.Env {
		if name, value, set := strings.Cut(variable, "="); set {
			config.Env[name] = value
		} else {
			delete(config.Env, name)
		}
	}
	if o.Configure != nil {
		o.Configure(&config)
	}
	return config, config.Validate()
}

// runsHere gives the benefit of the doubt to an image that does not say.
func runsHere(os, architecture string) bool {
	return (os == "" || os == "linux") && (architecture == "" || architecture == runtime.GOARCH)
}

func wrongPlatform(found string) error {
	return errs.New(errs.Invalid, "the image is for %.200s, and this host runs linux/%s: use an image built for that",
		found, runtime.GOARCH).With("reason", "wrong_platform")
}

func malformed(format string, args ...any) error {
	return errs.New(errs.Invalid, "the image is malformed: %w: fetch or make it again", fmt.Errorf(format, args...))
}

// within says where an error arose, in the message that users see.
func within(place string, err error) error {
	cause, classified := errors.AsType[*errs.Error](err)
	if !classified {
		return fmt.Errorf("%s: %w", place, err)
	}
	placed := errs.New(cause.Class, "%s: %w", place, cause)
	placed.Details = cause.Details
	return placed
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
