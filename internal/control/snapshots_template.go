package control

import (
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/build"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// SaveTemplateRequest makes a template of a snapshot's files. Only Name is required.
type SaveTemplateRequest struct {
	Name         string
	Start, Ready []string
	ReadyTimeout time.Duration
}

func (r SaveTemplateRequest) check() error {
	if r.Name == "" {
		return errs.Field("name", "is required")
	} else if r.ReadyTimeout != 0 && len(r.Ready) == 0 {
		return errs.Field("ready_timeout", "needs ready")
	}
	return firstError(image.CheckTag(r.Name), image.Config{Start: r.Start, Ready: r.Ready, ReadyTimeout: r.ReadyTimeout}.Validate())
}

// SaveTemplate adds a layer to the snapshot's template. The host opens no guest's disk, so a sandbox that boots from the
// snapshot's, and runs nothing, sends it.
func (c *Control) SaveTemplate(ctx context.Context, id string, r SaveTemplateRequest) (NamedTemplate, error) {
	who, snapshot, err := c.permitOnSnapshot(ctx, apiv1.ScopeTemplatesWrite, id)
	if err != nil {
		return NamedTemplate{}, err
	} else if err := firstError(r.check(), who.require(apiv1.ScopeFilesRead), who.mayCreate(), who.mayChangeTemplate(r.Name)); err != nil {
		return NamedTemplate{}, err
	}
	endTurn, err := c.builds.takeTurn(ctx)
	if err != nil {
		return NamedTemplate{}, err
	}
	defer endTurn()
	defer c.holdTemplates()()
	saving, release := endingWith(ctx, c.serving)
	defer release()
	saving, cancel := context.WithTimeoutCause(saving, defaultBuildTimeout, errs.New(errs.Guest, "the sandbox did not send its files within %s", defaultBuildTimeout))
	defer cancel()
	t, err := c.templateOf(saving, who, snapshot, r)
	if err != nil {
		c.record(ctx, "", "template.save", err, details{"template": r.Name, "source": id})
		return NamedTemplate{}, err
	}
	return c.tag(ctx, who, "template.save", r.Name, id, t)
}

func (c *Control) templateOf(ctx context.Context, who *caller, snapshot store.Snapshot, r SaveTemplateRequest) (image.Template, error) {
	base, err := c.node.Templates().Get(snapshot.TemplateDigest)
	if err != nil {
		return base, err
	}
	// Not the sandbox's environment, which may have secrets that a template would show to all.
	config := base.Config
	if len(r.Start)+len(r.Ready) > 0 {
		config.Start, config.Ready, config.ReadyTimeout, config.StartPlace = r.Start, r.Ready, r.ReadyTimeout, nil
	}
	settings := store.Settings{
		Metadata: map[string]any{"hutch.build": r.Name}, Template: snapshot.Template, TemplateDigest: snapshot.TemplateDigest,
		Runtime: snapshot.Runtime, Size: snapshot.Size, FromSnapshot: snapshot.ID, Lifetime: store.Lifetime{Ephemeral: true},
		NodeSelector: snapshot.NodeSelector,
	}
	create, err := c.addSandbox(ctx, who, settings, store.OperationOptions{DiscardMemory: true, Idle: true}, nil, nil, nil)
	if err != nil {
		return base, err
	}
	sandbox, err := c.workshop(ctx, create)
	if err != nil {
		return base, err
	}
	defer sandbox.Discard()
	return build.Capture(ctx, c.templatesOf(who), sandbox.Agent, base, config, snapshot.Template)
}
