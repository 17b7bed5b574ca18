package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/oci"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The limits of builds. docs/builds.md lists them.
const (
	maxBuilds           = 4
	defaultBuildTimeout = time.Hour
	// MaxBuildStall is how long a client may leave a build's events unread.
	MaxBuildStall = 10 * time.Minute
)

var errBuildStopped = errs.New(errs.Unavailable, "the server is stopping: build again, which takes the finished steps from the cache")

// buildState is what Control keeps in memory about builds.
type buildState struct {
	once  sync.Once
	turns chan struct{}

	// records has the jobs' and their logs.
	records document.Set
	jobs    jobSet
	uploads uploadState
}

// takeTurn waits until fewer than maxBuilds are under way, since each holds an index of files and a sandbox.
func (s *buildState) takeTurn(ctx context.Context) (release func(), err error) {
	s.once.Do(func() { s.turns = make(chan struct{}, maxBuilds) })
	select {
	case s.turns <- struct{}{}:
		return func() { <-s.turns }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// BuildRequest asks for a template. Only Name is required.
type BuildRequest struct {
	build.Request
	Name    string
	Timeout time.Duration
	// Sandbox has the runtime and the size of those that run the steps, and the values to redact. What it gives of a size
	// becomes the template's.
	Sandbox SandboxRequest

	// moreTags are of the same name.
	moreTags []string
}

func (r BuildRequest) check() error {
	if r.Name == "" {
		return errs.Field("name", "is required")
	}
	for name, value := range r.Args {
		if !utf8.ValidString(name + "=" + value) {
			return errs.Field("arg", "%.64q must be UTF-8, and so must its value", name)
		}
	}
	r.Sandbox.Template = r.Name
	return firstError(
		image.CheckTag(r.Name), r.Sandbox.check(), envLimits.check("arg", r.Args),
		checkText("dockerfile", r.Dockerfile, maxPathBytes), checkDuration("timeout", r.Timeout),
		image.Config{Start: r.Start, Ready: r.Ready, ReadyTimeout: r.ReadyTimeout}.Validate(),
	)
}

func (r BuildRequest) facts(digest string) details {
	return details{"template": r.Name, "template_digest": digest, "more_tags": strings.Join(r.moreTags, ",")}
}

// Build is one that is ready to run.
type Build struct {
	// Job is its record, and log that one's.
	Job BuildJob
	log *buildLog

	control *Control
	who     *caller
	request BuildRequest
	steps   *build.Build
	endTurn func()
}

// PrepareBuild reads a context, which is a tar, and checks its Dockerfile. Unless it fails, the caller must run the build, and close it.
func (c *Control) PrepareBuild(ctx context.Context, request BuildRequest, archive io.Reader) (*Build, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err := firstError(err, request.check()); err != nil {
		return nil, err
	}
	if err := c.admitBuild(ctx, who, request); err != nil {
		return nil, err
	}
	// A build that happens to need no sandbox must not make a wrong runtime look right.
	if asked := request.Sandbox; asked.Runtime != "" || asked.RequireIsolation != "" {
		if _, err := c.node.ChooseRuntime(ctx, asked.Runtime, asked.RequireIsolation, nil); err != nil {
			return nil, err
		}
	}
	b, err := c.prepareBuild(ctx, who, request, func(host build.Host, r build.Request) (*build.Build, error) {
		return build.Prepare(ctx, host, r, archive)
	})
	if err != nil {
		return nil, err
	} else if b.Job, b.log, err = c.beginJob(who, request); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (c *Control) admitBuild(ctx context.Context, who *caller, r BuildRequest) error {
	_, err := who.sizeFor(r.Sandbox.size(), image.Size{})
	return firstError(who.mayCreate(), who.mayChangeTemplate(r.Name), err, c.admitPolicy(ctx, who, r.Sandbox.Network, "network_policy"))
}

// prepareBuild waits for a turn.
func (c *Control) prepareBuild(
	ctx context.Context, who *caller, request BuildRequest, prepare func(build.Host, build.Request) (*build.Build, error),
) (*Build, error) {
	endTurn, err := c.builds.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	request.Size = image.Size(request.Sandbox.size())
	b := &Build{control: c, who: who, request: request, endTurn: endTurn}
	host := build.Host{Store: c.templatesOf(who), Dir: c.buildFolder(who.project.ID), Base: b.resolveBase, Start: b.startSandbox}
	if b.steps, err = prepare(host, request.Request); err != nil {
		endTurn()
		return nil, masks{maskOf(request.Sandbox.Redact)}.failure(err)
	}
	return b, nil
}

// Close frees the context, and lets another build begin.
func (b *Build) Close() {
	_ = b.steps.Close() // nothing in it is kept
	b.endTurn()
}

// Run performs the steps. The name is given last, so a build that fails, or whose ctx ends, changes no template.
// ctx is PrepareBuild's.
func (b *Build) Run(ctx context.Context, report func(build.Event)) (image.Template, error) {
	made, err := b.run(ctx, func(e build.Event) {
		b.log.report(e)
		report(e)
	})
	outcome := err
	if errors.Is(err, context.Canceled) {
		outcome = errs.New(errs.Unavailable, "the client hung up, which ends a build")
	}
	b.control.finishJob(b.who, b.Job, made, outcome)
	return made, err
}

func (b *Build) run(ctx context.Context, report func(build.Event)) (made image.Template, err error) {
	c, began := b.control, time.Now()
	defer func() {
		c.record(ctx, "", "template.build", err, b.request.facts(made.Digest))
	}()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(c.lifetime, func() { stop(errBuildStopped) })()
	timeout := cmp.Or(b.request.Timeout, defaultBuildTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		errs.New(errs.Invalid, "the build did not finish within %s: give it a longer timeout", timeout).With("reason", "timeout"))
	defer cancel()
	defer c.holdTemplates()()
	hide := maskOf(b.request.Sandbox.Redact)
	report, endOutput := redactBuild(hide, report)
	defer endOutput()
	t, err := b.steps.Run(ctx, report)
	if err == nil && len(t.Config.Start)+len(t.Config.Ready) > 0 {
		report(build.Event{Kind: build.EventNote, Text: "booting the template, to see that it becomes ready"})
		var sandbox build.Sandbox
		if sandbox, err = b.startSandbox(ctx, t); err == nil {
			sandbox.Discard()
		}
	}
	if err == nil {
		err = c.node.Templates().Publish(ctx, t)
	}
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return image.Template{}, masks{hide}.failure(err)
	}
	c.logFor(ctx).Info("built a template", "name", b.request.Name, "template", t.Digest, "took", time.Since(began).Round(time.Millisecond))
	return t, c.templatesOf(b.who).Tag(b.request.Name, t.Digest, b.request.moreTags...)
}

// resolveBase finds what a FROM names: a template that the caller may use, or else an image in a registry.
func (b *Build) resolveBase(ctx context.Context, reference string) (image.Template, error) {
	c := b.control
	t, err := c.baseTemplate(b.who, "FROM", reference)
	if errors.Is(err, errs.NotFound) || errors.Is(err, errs.Invalid) {
		return c.pull(ctx, b.who, reference, c.importOptions(b.who))
	}
	return t, err
}

func (c *Control) baseTemplate(who *caller, field, reference string) (image.Template, error) {
	if c.options.Templates.RequirePinned && !strings.Contains(reference, "@") {
		return image.Template{}, oci.Unpinned(reference)
	}
	return c.resolveTemplate(who, field, reference)
}

func (b *Build) startSandbox(ctx context.Context, t image.Template) (build.Sandbox, error) {
	create, err := b.recordSandbox(ctx, t)
	if err != nil {
		return build.Sandbox{}, err
	}
	sandbox, err := b.control.workshop(ctx, create)
	sandbox.Connect = func(online bool) (build.Connection, error) { return b.connect(ctx, create.SandboxID, online) }
	return sandbox, err
}

// workshop waits for a sandbox that hutch has recorded for its own use, and discards one that fails.
func (c *Control) workshop(ctx context.Context, create store.Operation) (_ build.Sandbox, err error) {
	release := c.use(create.SandboxID)
	sandbox := build.Sandbox{Discard: func() {
		release()
		c.discard(ctx, create.SandboxID)
	}}
	if err = c.complete(ctx, create); err == nil {
		sandbox.Agent, err = c.reach(ctx, create.SandboxID, keepWaiting)
	}
	if err != nil {
		sandbox.Discard()
		if errors.Is(err, ErrClosing) {
			err = errBuildStopped
		}
	}
	return sandbox, err
}

func (b *Build) connect(ctx context.Context, id string, online bool) (build.Connection, error) {
	var policy egress.Policy
	if asked := b.request.Sandbox.Network; asked != nil && online {
		policy = *asked
	}
	c, began := b.control, time.Now()
	report := func() egress.Report { return c.egressDuring(id, began, time.Now()) }
	return build.Connection{Env: policy.Env(), Report: report}, c.node.SetPolicy(ctx, id, policy)
}

// recordSandbox is create, for a template that has no name. The sandbox is never idle.
func (b *Build) recordSandbox(ctx context.Context, t image.Template) (store.Operation, error) {
	settings, err := b.control.machineFor(ctx, b.who, b.request.Sandbox, t)
	if err != nil {
		return store.Operation{}, err
	}
	settings.Metadata, settings.Lifetime.Ephemeral = map[string]any{"hutch.build": b.request.Name}, true
	settings.Template, settings.TemplateDigest = t.Digest, t.Digest
	room, err := b.control.roomForNew(ctx, b.who, settings, false)
	if err != nil {
		return store.Operation{}, err
	}
	return b.control.addSandbox(ctx, b.who, settings, store.OperationOptions{NoPool: true}, b.request.Sandbox.Redact, nil, room)
}
