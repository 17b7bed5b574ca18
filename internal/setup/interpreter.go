package setup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
)

// These files, mostly libraries' own tests, would only make the build longer.
const (
	unusedFiles = `path-exclude=/usr/lib/python3/dist-packages/pandas/tests/*
path-exclude=/usr/lib/python3/dist-packages/sympy/*/tests/*
path-exclude=/usr/share/nodejs/typescript/lib/tsserver*
path-exclude=/usr/share/unicode/*
`
	uncompiledTests = "re|-4.0|/usr/lib/python3/dist-packages|(pandas|sympy/.*)/tests/.*\n"
)

// InterpreterRecord says what Interpreter made.
type InterpreterRecord struct {
	Format   int            `json:"format"`
	With     []string       `json:"with,omitempty"` // the optional languages
	Template TemplateRecord `json:"template"`
}

// Interpreter makes the template "code-interpreter", and reads only Data, Rebuild and Progress. Its lower layer has the packages
// and stays as it is. The upper has hutch's own files, and so follows an upgrade. with names the optional languages, and nil those
// of the last time.
func Interpreter(ctx context.Context, o Options, with []string) (record InterpreterRecord, err error) {
	err = withJob(ctx, o, func(j *job) error {
		store := image.NewStore(o.Data.Templates())
		if record = readInterpreterRecord(o.Data.InterpreterRecord()); with != nil {
			record.With = slices.Compact(slices.Sorted(slices.Values(with)))
		}
		optional, err := interpreter.PackagesFor(record.With)
		if err != nil {
			return err
		}
		packages := slices.Sorted(slices.Values(slices.Concat(basePackages, interpreter.Packages, optional)))
		previous, err := store.Get(record.Template.Digest)
		var lower string
		if err == nil && !o.Rebuild && slices.Equal(record.Template.Requested, packages) && store.KeepLayer(previous.Layers[0]) {
			lower = previous.Layers[0]
		} else if lower, record.Template, err = j.installPackages(ctx, store, packages); err != nil {
			return err
		}
		template, err := addInterpreter(ctx, store, lower)
		if err != nil {
			return err
		}
		if err := j.publishTemplate(ctx, template.Digest, apiv1.InterpreterTemplate, interpreter.TemplateAlias); err != nil {
			return err
		}
		record.Format, record.Template.Digest = recordFormat, template.Digest
		j.progress.say("ready: template %s %s", apiv1.InterpreterTemplate, template.Digest)
		return fsutil.WriteJSON(o.Data.InterpreterRecord(), record)
	})
	return record, err
}

// readInterpreterRecord takes one that cannot be used for none, which costs only a build.
func readInterpreterRecord(path string) (record InterpreterRecord) {
	text, err := os.ReadFile(path)
	if errors.Join(err, json.Unmarshal(text, &record)) != nil || record.Format != recordFormat {
		return InterpreterRecord{}
	}
	return record
}

func (j *job) installPackages(ctx context.Context, store *image.Store, packages []string) (layer string, record TemplateRecord, err error) {
	j.plan = plan{templateFrom: distribution, needsImage: true}
	if err := j.checkHost(); err != nil {
		return "", record, err
	} else if err := j.prepareApt(ctx); err != nil {
		return "", record, err
	}
	archive, record, err := j.bootstrap(ctx, recipe{packages: packages, dpkgOptions: unusedFiles, uncompiled: uncompiledTests})
	if err == nil {
		layer, err = j.storeFiles(ctx, store, archive)
	}
	return layer, record, err
}

func addInterpreter(ctx context.Context, store *image.Store, lower string) (image.Template, error) {
	files, err := interpreter.Layer()
	if err != nil {
		return image.Template{}, err
	}
	upper, err := store.AddLayer(ctx, bytes.NewReader(files))
	if err != nil {
		return image.Template{}, err
	}
	config := baseConfig()
	// An emulated guest takes minutes over the imports.
	config.Start, config.Ready, config.ReadyTimeout = interpreter.StartCommand, interpreter.ReadyCommand, image.MaxReadyTimeout
	return store.Add([]string{lower, upper}, config)
}
