package main

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/setup"
)

// preparedPath is beside the script copy-data.
const preparedPath = "usr/share/hutch/data"

// stageData puts what `hutch setup` has made below root. The folder may be a server's, with tokens, keys and users' templates,
// so this takes only what setup's records name.
func stageData(ctx context.Context, from datadir.Dir, root string) error {
	to := datadir.Dir(filepath.Join(root, preparedPath))
	if _, err := kernel.NewStore(from.Kernels()).Current(); err != nil {
		return err
	}
	record, err := setup.ReadRecord(from.SetupRecord())
	if err != nil {
		return err
	}
	err = errors.Join(
		fsutil.ShareTree(from.Kernels(), to.Kernels()),
		fsutil.ShareTree(from.Firecracker(), filepath.Join(root, "usr/local/bin/firecracker")),
		copyTemplate(ctx, from, to, record.Template.Digest, apiv1.DefaultTemplate, "seed"))
	if err != nil || !fsutil.Exists(from.InterpreterRecord()) {
		return err
	}
	var optional setup.InterpreterRecord
	if err := fsutil.ReadJSON(from.InterpreterRecord(), &optional); err != nil {
		return err
	}
	return copyTemplate(ctx, from, to, optional.Template.Digest, apiv1.InterpreterTemplate, interpreter.TemplateAlias)
}

func copyTemplate(ctx context.Context, from, to datadir.Dir, digest string, names ...string) error {
	source, target := image.NewStore(from.Templates()), image.NewStore(to.Templates())
	template, err := source.Get(digest)
	if err != nil {
		return err
	}
	for _, layer := range template.Layers {
		if err := source.ReadLayer(ctx, layer, func(r io.Reader) error { return target.AddLayerAs(ctx, r, layer) }); err != nil {
			return err
		}
	}
	if _, err = target.Add(template.Layers, template.Config); err != nil {
		return err
	}
	for _, name := range names {
		err = errors.Join(err, target.Tag(name, digest))
	}
	return err
}
