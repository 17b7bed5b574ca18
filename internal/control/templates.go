package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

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
	if err := r.check(); err != nil {
		return NamedTemplate{}, err
	}
	select {
	case c.templates.imports <- struct{}{}:
		defer func() { <-c.templates.imports }()
	case <-ctx.Done():
		return NamedTemplate{}, ctx.Err()
	}
	defer c.holdTemplates()()
	options := c.pullOptions()
	options.Credentials, options.Configure = r.Credentials, r.configure
	options.RequirePinned = options.RequirePinned || r.RequirePinned
	var t image.Template
	var err error
	if r.Archive != nil {
		t, err = oci.Import(ctx, c.node.Templates(), r.Archive, oci.Upload{Name: r.Source, Image: r.Select}, options)
	} else {
		t, err = oci.Pull(ctx, c.node.Templates(), r.Source, options)
	}
	if err != nil {
		return NamedTemplate{}, err
	}
	c.log.Info("imported a template", "name", r.Target, "template", t.Digest, "source", r.Source)
	return c.tag(r.Target, t)
}

// TagTemplate points a name or name:tag at what source refers to.
func (c *Control) TagTemplate(target, source string) (NamedTemplate, error) {
	if source == "" {
		return NamedTemplate{}, errs.Field("source", "is required")
	}
	defer c.holdTemplates()()
	t, err := c.node.ResolveTemplate(source)
	if err != nil {
		return NamedTemplate{}, err
	}
	return c.tag(target, t)
}

// tag describes that one tag, even if another request has moved it since.
func (c *Control) tag(target string, t image.Template) (NamedTemplate, error) {
	if err := c.node.Templates().Tag(target, t.Digest); err != nil {
		return NamedTemplate{}, err
	}
	name, tag, _ := strings.Cut(target, ":")
	named, err := c.Template(name + "@" + t.Digest)
	for i := range named.Versions {
		named.Versions[i].Tags = []string{cmp.Or(tag, image.DefaultTag)}
	}
	return named, err
}

// Template describes all of a name, or the part that a tag or a digest selects.
func (c *Control) Template(reference string) (NamedTemplate, error) {
	name, err := c.node.Templates().Lookup(reference)
	if err != nil {
		return NamedTemplate{}, err
	}
	if tag, tagged := strings.CutPrefix(reference, name.Name+":"); tagged {
		name.Versions[0].Tags = []string{tag}
	}
	return c.describeName(name, c.node.BootSnapshots()), nil
}

// Templates lists the names that sort after one.
func (c *Control) Templates(after string, limit int) (page []NamedTemplate, more bool, err error) {
	names, err := c.node.Templates().Names()
	names = slices.DeleteFunc(names, func(n image.Name) bool { return n.Name <= after })
	snapshots := c.node.BootSnapshots()
	for _, name := range names[:min(limit, len(names))] {
		page = append(page, c.describeName(name, snapshots))
	}
	return page, len(names) > limit, err
}

// describeName shows a damaged template by its digest alone, so that the others can be listed and that one removed.
func (c *Control) describeName(name image.Name, snapshots func(string) []node.BootSnapshot) NamedTemplate {
	templates := c.node.Templates()
	named := NamedTemplate{Name: name.Name, CreatedAt: name.CreatedAt, UpdatedAt: name.UpdatedAt}
	for _, version := range name.Versions {
		t, err := templates.Get(version.Digest)
		t.Digest = version.Digest
		inputs, inputsErr := templates.Inputs(t)
		if err := errors.Join(err, inputsErr); err != nil {
			c.log.Warn("cannot read a template", "name", name.Name, "error", err)
		}
		v := TemplateVersion{
			Template: t, Tags: version.Tags, Inputs: inputs, StoredAt: templates.StoredAt(t.Digest),
			Snapshots: snapshots(t.Digest), DefaultSize: defaultSize,
		}
		for _, layer := range t.Layers {
			v.LayerBytes = append(v.LayerBytes, templates.LayerBytes(layer))
		}
		named.Versions = append(named.Versions, v)
	}
	return named
}

// resolveBase finds what a build's FROM names: a template of this server, or else an image in a registry.
func (c *Control) resolveBase(ctx context.Context, reference string) (image.Template, error) {
	if c.options.Templates.RequirePinned && !strings.Contains(reference, "@") {
		return image.Template{}, oci.Unpinned(reference)
	}
	t, err := c.node.ResolveTemplate(reference)
	if errors.Is(err, errs.NotFound) || errors.Is(err, errs.Invalid) {
		return oci.Pull(ctx, c.node.Templates(), reference, c.pullOptions())
	}
	return t, err
}

func (c *Control) pullOptions() oci.Options {
	o := c.options.Templates
	return oci.Options{RequirePinned: o.RequirePinned, DefaultRegistry: o.DefaultRegistry, InsecureRegistries: o.InsecureRegistries}
}
