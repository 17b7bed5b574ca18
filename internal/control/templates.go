package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/oci"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	maxImports        = 4
	maxImageNameBytes = 1024
)

// TemplateOptions are the operator's settings for templates.
type TemplateOptions struct {
	// RequirePinned refuses to pull an image, or to build on a base, that is not named by digest.
	RequirePinned      bool
	DefaultRegistry    string
	InsecureRegistries []string
	// CacheMiB bounds root images and boot snapshots. Zero is node.DefaultCacheMiB.
	CacheMiB uint32
}

// NamedTemplate is a name, and the templates that it has.
type NamedTemplate struct {
	Name                 string
	Versions             []TemplateVersion // newest first
	CreatedAt, UpdatedAt time.Time
	// Shared says that every project has it.
	Shared bool
}

// TemplateVersion is a template under a name.
type TemplateVersion struct {
	image.Template
	Tags        []string
	Inputs      []image.Input
	LayerBytes  []int64
	StoredAt    time.Time
	Snapshots   []node.BootSnapshot
	DefaultSize runtime.Size
}

// ImportRequest makes a template from an image.
type ImportRequest struct {
	// Target is the name or name:tag that it gets.
	Target string
	// Archive is the image. Without it, Source is a reference to pull; with it, only a name to record.
	Archive io.Reader
	Source  string
	// Select names one of an archive's several images.
	Select        string
	Credentials   *oci.Credentials
	RequirePinned bool

	Start, Ready []string
	ReadyTimeout time.Duration
}

func (r ImportRequest) configure(config *image.Config) {
	config.Start, config.Ready, config.ReadyTimeout = r.Start, r.Ready, r.ReadyTimeout
}

func (r ImportRequest) check() error {
	switch {
	case r.Archive == nil && r.Source == "":
		return errs.Field("image", "is required")
	case r.ReadyTimeout != 0 && len(r.Ready) == 0:
		return errs.Field("ready_timeout", "needs ready")
	}
	var config image.Config
	r.configure(&config)
	return firstError(image.CheckTag(r.Target), config.Validate(), checkText("source", r.Source, maxImageNameBytes))
}

// ImportTemplate names a template only once all of it is stored and checked.
func (c *Control) ImportTemplate(ctx context.Context, r ImportRequest) (NamedTemplate, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err := firstError(err, r.check()); err != nil {
		return NamedTemplate{}, err
	} else if err := who.mayChangeTemplate(r.Target); err != nil {
		return NamedTemplate{}, err
	}
	select {
	case c.templates.imports <- struct{}{}:
		defer func() { <-c.templates.imports }()
	case <-ctx.Done():
		return NamedTemplate{}, context.Cause(ctx)
	}
	defer c.holdTemplates()()
	options := c.importOptions(who)
	options.Credentials, options.Configure = cmp.Or(r.Credentials, options.Credentials), r.configure
	options.RequirePinned = options.RequirePinned || r.RequirePinned
	var t image.Template
	if r.Archive != nil {
		t, err = oci.Import(ctx, c.templatesOf(who), r.Archive, oci.Upload{Name: r.Source, Image: r.Select}, options)
	} else {
		t, err = c.pull(ctx, who, r.Source, options)
	}
	if err != nil {
		// A source that is not a reference may have a password in it.
		c.record(ctx, "", "template.import", err, details{"template": r.Target})
		return NamedTemplate{}, err
	}
	c.logFor(ctx).Info("imported a template", "name", r.Target, "template", t.Digest, "source", r.Source)
	return c.tag(ctx, who, "template.import", r.Target, r.Source, t)
}

// TagTemplate points a name or name:tag at what source refers to.
func (c *Control) TagTemplate(ctx context.Context, target, source string) (NamedTemplate, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	if err != nil {
		return NamedTemplate{}, err
	} else if source == "" {
		return NamedTemplate{}, errs.Field("source", "is required")
	} else if err := who.mayChangeTemplate(target); err != nil {
		return NamedTemplate{}, err
	}
	defer c.holdTemplates()()
	t, err := c.resolveTemplate(who, "source", source)
	if err != nil {
		return NamedTemplate{}, err
	}
	return c.tag(ctx, who, "template.tag", target, source, t)
}

// AddTags points tags of the source's own name at it, all or none.
func (c *Control) AddTags(ctx context.Context, source string, tags []string) error {
	who, err := permit(ctx, apiv1.ScopeTemplatesWrite)
	name := image.NameOf(source)
	if err != nil {
		return err
	} else if len(tags) == 0 {
		return errs.Field("tags", "needs at least one")
	} else if err := firstError(checkTags(name, tags), who.mayChangeTemplate(name)); err != nil {
		return err
	}
	defer c.holdTemplates()()
	t, err := c.resolveTemplate(who, "source", source)
	if err != nil {
		return err
	}
	target := name + ":" + tags[0]
	err = c.templatesOf(who).Tag(target, t.Digest, tags[1:]...)
	c.record(ctx, "", "template.tag", err,
		details{"template": target, "more_tags": strings.Join(tags[1:], ","), "template_digest": t.Digest, "source": source})
	return err
}

// tag describes that one tag, even if another request has moved it since.
func (c *Control) tag(ctx context.Context, who *caller, action, target, source string, t image.Template) (NamedTemplate, error) {
	err := c.node.Templates().Publish(ctx, t)
	if err == nil {
		err = c.templatesOf(who).Tag(target, t.Digest)
	}
	if c.record(ctx, "", action, err, details{"template": target, "template_digest": t.Digest, "source": source}); err != nil {
		return NamedTemplate{}, err
	}
	name, tag, _ := strings.Cut(target, ":")
	named, err := c.lookUpTemplate(who, name+"@"+t.Digest)
	for i := range named.Versions {
		named.Versions[i].Tags = []string{cmp.Or(tag, image.DefaultTag)}
	}
	return named, err
}

// Template describes all of a name, or the part that a tag or a digest selects.
func (c *Control) Template(ctx context.Context, reference string) (NamedTemplate, error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesRead)
	if err != nil {
		return NamedTemplate{}, err
	} else if err := who.mayUseTemplate("name", reference); err != nil {
		return NamedTemplate{}, err
	}
	return c.lookUpTemplate(who, reference)
}

func (c *Control) lookUpTemplate(who *caller, reference string) (NamedTemplate, error) {
	name, err := c.templatesWith(who, reference).Lookup(reference)
	if err != nil {
		return NamedTemplate{}, who.withoutOtherNames(reference, err)
	}
	if tag, tagged := strings.CutPrefix(reference, name.Name+":"); tagged {
		name.Versions[0].Tags = []string{tag}
	}
	return c.describeName(who, name, c.node.BootSnapshots()), nil
}

// Templates lists the names that sort after one.
func (c *Control) Templates(ctx context.Context, after string, limit int) (page []NamedTemplate, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeTemplatesRead)
	if err != nil {
		return nil, false, err
	}
	names, err := c.templateNames(who)
	names = slices.DeleteFunc(names, func(n image.Name) bool { return n.Name <= after })
	snapshots := c.node.BootSnapshots()
	for _, name := range names[:min(limit, len(names))] {
		page = append(page, c.describeName(who, name, snapshots))
	}
	return page, len(names) > limit, err
}

// describeName shows a damaged template by its digest alone, so that the others can be listed and that one removed.
func (c *Control) describeName(who *caller, name image.Name, snapshots func(string) []node.BootSnapshot) NamedTemplate {
	templates := c.node.Templates()
	named := NamedTemplate{Name: name.Name, CreatedAt: name.CreatedAt, UpdatedAt: name.UpdatedAt, Shared: IsSharedTemplate(name.Name)}
	for _, version := range name.Versions {
		t, err := templates.Get(version.Digest)
		t.Digest = version.Digest
		inputs, inputsErr := templates.Inputs(t)
		if err := errors.Join(err, inputsErr); err != nil {
			c.log.Warn("cannot read a template", "name", name.Name, "error", err)
		}
		v := TemplateVersion{
			Template: t, Tags: version.Tags, Inputs: inputs, StoredAt: templates.StoredAt(t.Digest),
			DefaultSize: usualSize(t.Config.Size),
		}
		// Those of a shared template tell what other projects have run.
		if who.admin || t.Owner == ownerOf(who.project.ID) && !IsSharedTemplate(name.Name) {
			v.Snapshots = snapshots(t.Digest)
		}
		for _, layer := range t.Layers {
			v.LayerBytes = append(v.LayerBytes, templates.LayerBytes(layer))
		}
		named.Versions = append(named.Versions, v)
	}
	return named
}
