package build

import (
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// Capture makes a template of base, which is known by baseName, and of all that a sandbox of that has changed in its files.
func Capture(ctx context.Context, store *image.Store, agent *guest.Client, base image.Template, config image.Config, baseName string) (image.Template, error) {
	if err := agent.MarkImage(ctx); err != nil {
		return image.Template{}, err
	}
	made, err := collect(ctx, store, agent)
	if err != nil {
		return image.Template{}, err
	}
	layers := slices.Clone(base.Layers)
	if made.Digest != "" {
		layers = append(layers, made.Digest)
	}
	return store.Add(layers, config, image.Input{Kind: image.InputTemplate, Name: baseName, Digest: base.Digest})
}
