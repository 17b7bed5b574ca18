// Package build makes a template from a Dockerfile and its context, or from a Recipe.
//
// RUN happens in a sandbox, one for each stage, whose agent sends back what changed as a layer. COPY, ADD and WORKDIR run
// no program: they edit an index of the stage's layers in memory, and write their layer from that. So the host opens no
// path that a context, a Dockerfile or a guest names, and unpacks nothing.
package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// Host is what builds work with.
type Host struct {
	Store *image.Store
	// Dir holds the cache, and files while a build lasts.
	Dir string
	// Base finds what a FROM names.
	Base func(ctx context.Context, reference string) (image.Template, error)
	// Start makes a sandbox.
	Start func(ctx context.Context, t image.Template) (Sandbox, error)
	// Upload opens the tar that a recipe's CopyStep names.
	Upload func(key string) (io.ReadCloser, error)
}

// Request qualifies a build. The zero value builds the last stage of the context's Dockerfile.
type Request struct {
	// Dockerfile is a path within the context.
	Dockerfile string
	Target     string
	Args       map[string]string
	// NoCache runs every step, and replaces what the cache has for it.
	NoCache bool
	// Size replaces the base's, where it is not 0.
	Size image.Size

	// These are as in image.Config. A Start replaces the base's readiness check, by default with the HEALTHCHECK.
	Start, Ready []string
	ReadyTimeout time.Duration
}

// EventKind says which fields of an Event count.
type EventKind int

// The kinds of event.
const (
	EventStep   EventKind = iota // Step, Steps, Line, Text
	EventCached                  // the last step's result was in the cache
	EventOutput                  // Data, Stderr
	EventNote                    // Text
	EventEgress                  // Egress
)

// Event is what a build did next.
type Event struct {
	Kind EventKind
	// Step counts from 1 to Steps. An ONBUILD trigger shares the number of its FROM.
	Step, Steps int
	Line        int
	Text        string
	Data        []byte
	Stderr      bool
	Egress      egress.Report
}

// Build is one whose context has arrived, and whose Dockerfile or recipe makes sense.
type Build struct {
	Host
	request Request
	spool   *spool
	context *tree
	plan    *dockerfile.Plan
	recipe  *Recipe // instead of a context and a plan
	inputs  []image.Input

	report      func(Event)
	step, steps int
	stages      map[*dockerfile.Stage]*stage
	bases       map[string]*stage
	lastSource  *stage
}

func newBuild(host Host, request Request) (b *Build, err error) {
	b = &Build{Host: host, request: request, stages: map[*dockerfile.Stage]*stage{}, bases: map[string]*stage{}}
	if err := os.MkdirAll(host.cacheDir(), 0o700); err != nil {
		return nil, err
	}
	b.spool, err = newSpool(host.Dir)
	return b, err
}

// Prepare reads a context, which is a tar. Unless it fails, the caller must close the build.
func Prepare(ctx context.Context, host Host, request Request, archive io.Reader) (*Build, error) {
	b, err := newBuild(host, request)
	if err != nil {
		return nil, err
	}
	var text []byte
	if b.context, text, err = readContext(ctx, archive, request.Dockerfile, b.spool); err == nil {
		b.plan, err = dockerfile.NewPlan(text, request.Args, request.Target)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.inputs = []image.Input{
		{Kind: image.InputDockerfile, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(text))},
		{Kind: image.InputContext, Digest: digestOf(source{node: b.context.root})},
	}
	for _, stage := range b.plan.Stages {
		b.steps += 1 + len(stage.Steps)
	}
	return b, nil
}

// Close frees the context.
func (b *Build) Close() error { return b.spool.file.Close() }

// Run performs the steps, once, and stores a template that has no name yet. The build waits while report is busy.
func (b *Build) Run(ctx context.Context, report func(Event)) (_ image.Template, err error) {
	defer b.pruneCache()
	if b.report = report; b.recipe != nil {
		return b.follow(ctx, *b.recipe)
	}
	for _, name := range b.plan.UnusedArgs {
		b.note("no ARG declares the argument %.128s", name)
	}
	var last *stage
	for _, planned := range b.plan.Stages {
		if last, err = b.stage(ctx, planned); err != nil {
			return image.Template{}, err
		}
		last.forgetFiles() // most are not copied from, and one can be large
	}
	config := last.state.Config
	if len(b.request.Start) > 0 {
		config.Start, config.Ready, config.ReadyTimeout, config.StartPlace = b.request.Start, last.state.HealthCheck, 0, nil
	} else if len(last.state.HealthCheck) > 0 {
		b.note("the HEALTHCHECK has no effect, since the build names no start command")
	}
	if len(b.request.Ready) > 0 {
		config.Ready = b.request.Ready
	}
	config.ReadyTimeout, config.Size = cmp.Or(b.request.ReadyTimeout, config.ReadyTimeout), b.request.Size.Or(config.Size)
	return b.Store.Add(digests(last.layers), config, b.inputs...)
}

func (b *Build) announce(step dockerfile.Step, counts bool) {
	if counts {
		b.step++
	}
	b.report(Event{Kind: EventStep, Step: b.step, Steps: b.steps, Line: step.Line, Text: step.Text})
}

func (b *Build) note(format string, args ...any) {
	b.report(Event{Kind: EventNote, Text: fmt.Sprintf(format, args...)})
}
