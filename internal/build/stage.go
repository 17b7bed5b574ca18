package build

import (
	"cmp"
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// stage is a list of layers, with the settings that go with it.
type stage struct {
	*Build
	// base is the template that the first layers are from. It is zero for scratch.
	base   image.Template
	layers []layer
	state  dockerfile.State

	// tree holds the first indexed layers. Both are left behind while steps come from the cache.
	tree    *tree
	indexed int

	workshop *workshop
}

// stage builds one, unless that has been done.
func (b *Build) stage(ctx context.Context, planned *dockerfile.Stage) (*stage, error) {
	if built := b.stages[planned]; built != nil {
		return built, nil
	}
	b.announce(planned.From, true)
	base, err := b.origin(ctx, planned.Base)
	if err != nil {
		return nil, blame(ctx, planned.From, err)
	}
	state, triggers, err := b.plan.Begin(planned, base.state)
	if err != nil {
		return nil, blame(ctx, planned.From, err)
	}
	s := &stage{Build: b, base: base.base, layers: slices.Clone(base.layers), state: *state}
	defer s.discardSandbox()
	for i, step := range slices.Concat(triggers, planned.Steps) {
		b.announce(step, i >= len(triggers))
		if err := s.perform(ctx, step); err != nil {
			return nil, blame(ctx, step, err)
		}
	}
	b.stages[planned] = s
	return s, nil
}

// origin resolves a reference once, so that a tag which moves meanwhile cannot give a build two meanings.
func (b *Build) origin(ctx context.Context, o dockerfile.Origin) (*stage, error) {
	if o.Stage != nil {
		return b.stage(ctx, o.Stage)
	} else if known := b.bases[o.Reference]; known != nil {
		return known, nil
	}
	s := &stage{Build: b}
	if o.Reference != dockerfile.Scratch {
		var err error
		if s.base, err = b.Base(ctx, o.Reference); err != nil {
			return nil, err
		}
		b.inputs = append(b.inputs, image.Input{Kind: image.InputTemplate, Name: o.Reference, Digest: s.base.Digest})
	}
	for _, digest := range s.base.Layers {
		b.Store.KeepLayer(digest) // in case that the base is removed during the build
		s.layers = append(s.layers, layer{Digest: digest})
	}
	s.state.Config, b.bases[o.Reference] = s.base.Config, s
	return s, nil
}

func (s *stage) perform(ctx context.Context, step dockerfile.Step) error {
	action, err := s.state.Apply(step)
	if err != nil || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	switch action := action.(type) {
	case dockerfile.Run:
		return s.run(ctx, action)
	case dockerfile.Copy:
		return s.copy(ctx, action)
	case dockerfile.MakeDir:
		return s.makeDir(ctx, action)
	}
	return nil
}

// files returns the stage's file system as it is now.
func (s *stage) files(ctx context.Context) (*tree, error) {
	if s.tree == nil {
		s.tree = newTree()
	}
	for ; s.indexed < len(s.layers); s.indexed++ {
		if err := s.tree.addLayer(ctx, s.Store, s.layers[s.indexed].Digest); err != nil {
			return nil, err
		}
	}
	return s.tree, nil
}

func (s *stage) forgetFiles() { s.tree, s.indexed = nil, 0 }

func blame(ctx context.Context, step dockerfile.Step, err error) error {
	return step.Blame(cmp.Or(context.Cause(ctx), err))
}
