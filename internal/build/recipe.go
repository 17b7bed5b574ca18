package build

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/dockerfile"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

// The limits of a recipe. docs/e2b-templates.md lists them.
const (
	maxSteps     = 1000
	maxTextBytes = 128<<10 - 1 // Linux's, for one argument
)

// DetailStep is the detail of an error that has the number of a recipe's step. The base is 0.
const DetailStep = "step"

// Recipe is a build whose steps are values. No part of it is ever read as a Dockerfile.
//
// It is for an environment to work in, rather than for a service: whatever its base, the steps start as the account
// "user", which is made if it is missing, and commands are lines for a login shell.
type Recipe struct {
	Base string
	// FromImage says that Base is in a registry, and no template. An image's working directory is not kept.
	FromImage bool
	Steps     []Step
	// Start and Ready, if there is either, replace both of the base's.
	Start, Ready string
}

// Step is one of a recipe's.
type Step struct {
	Action Action
	// NoCache runs it again, and all after it.
	NoCache bool
}

// Action is a RunStep, a CopyStep, an EnvStep, a WorkDirStep or a UserStep.
type Action interface {
	describe() string
	check() error
	perform(ctx context.Context, s *stage) error
}

// Check refuses what is wrong with a recipe whatever its base and its uploads hold.
func (r Recipe) Check() error {
	if len(r.Steps) > maxSteps {
		return errs.New(errs.TooLarge, "the build has %d steps, and the limit is %d: merge some", len(r.Steps), maxSteps)
	} else if err := checkTexts("its name", r.Base); err != nil {
		return r.blame(0, err)
	}
	for i, step := range r.Steps {
		if err := step.Action.check(); err != nil {
			return r.blame(i+1, err)
		}
	}
	return checkTexts("", r.Start, r.Ready)
}

// checkTexts requires the first of them, if it is given a name for that.
func checkTexts(required string, texts ...string) error {
	if required != "" && texts[0] == "" {
		return invalid("%s is empty", required)
	}
	for _, text := range texts {
		if len(text) > maxTextBytes {
			return invalid("%.40q… has %d bytes, and the limit is %d", text, len(text), maxTextBytes)
		} else if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			return invalid("%.40q must be UTF-8 without NUL", text)
		}
	}
	return nil
}

func (r Recipe) describe(number int) string {
	if number == 0 {
		return dockerfile.Shown("FROM " + r.Base)
	}
	return dockerfile.Shown(r.Steps[number-1].Action.describe())
}

func (r Recipe) blame(number int, err error) error {
	subject := r.describe(number)
	if number > 0 {
		subject = "step " + strconv.Itoa(number) + ", " + subject
	}
	return errs.From(prefixed(subject, err)).With(DetailStep, strconv.Itoa(number))
}

// PrepareRecipe takes one that has passed its Check. Of the request, only NoCache and Size count. Unless it fails, the
// caller must close the build.
func PrepareRecipe(host Host, request Request, recipe Recipe) (*Build, error) {
	b, err := newBuild(host, request)
	if err != nil {
		return nil, err
	}
	b.recipe = &recipe
	return b, nil
}

func (b *Build) follow(ctx context.Context, r Recipe) (image.Template, error) {
	s := &stage{Build: b}
	defer s.discardSandbox()
	for number := range 1 + len(r.Steps) {
		b.report(Event{Kind: EventStep, Step: number, Steps: len(r.Steps), Text: r.describe(number)})
		err := context.Cause(ctx)
		if err == nil && number == 0 {
			err = s.beginRecipe(ctx, r)
		} else if err == nil {
			b.request.NoCache = b.request.NoCache || r.Steps[number-1].NoCache
			err = r.Steps[number-1].Action.perform(ctx, s)
		}
		if err != nil {
			return image.Template{}, r.blame(number, cmp.Or(context.Cause(ctx), err))
		}
	}
	s.discardSandbox()
	if err := s.handOver(ctx); err != nil {
		return image.Template{}, cmp.Or(context.Cause(ctx), err)
	}
	config := s.state.Config
	if config.Size = b.request.Size.Or(config.Size); r.Start != "" || r.Ready != "" {
		config.Start, config.Ready, config.ReadyTimeout = inLoginShell(r.Start), inLoginShell(r.Ready), image.MaxReadyTimeout
		config.StartPlace = &image.Place{User: config.User, WorkDir: config.WorkDir, Env: s.stepEnv()}
	}
	return b.Store.Add(digests(s.layers), config, b.inputs...)
}

func (s *stage) beginRecipe(ctx context.Context, r Recipe) error {
	base, err := s.origin(ctx, dockerfile.Origin{Reference: r.Base})
	if err != nil {
		return err
	}
	s.base, s.layers, s.state = base.base, base.layers, base.state
	config := &s.state.Config
	if len(config.Start)+len(config.Ready) > 0 {
		config.StartPlace = new(config.PlaceOfStart()) // what it inherits runs as it did
	}
	if len(config.OnBuild) > 0 {
		s.note("the base's ONBUILD instructions are not run")
	}
	if config.User, config.OnBuild = defaultAccount, nil; r.FromImage {
		config.WorkDir = ""
	}
	return s.provideDefaultAccount(ctx)
}

func (s *stage) stepEnv() map[string]string {
	return merged(s.state.Config.Env, s.state.Config.BuildEnv)
}

// inLoginShell looks for bash when the command runs, since a step may install it. The line stays an argument of its own.
func inLoginShell(line string) []string {
	if line == "" {
		return nil
	}
	return []string{"/bin/sh", "-c", `[ -x /bin/bash ] && exec /bin/bash -l -c -- "$1"; exec /bin/sh -l -c -- "$1"`, "sh", line}
}
