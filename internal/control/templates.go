package control

import (
	"context"
	"errors"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/oci"
)

// TemplateOptions are the operator's settings for templates.
type TemplateOptions struct {
	// RequirePinned refuses to pull an image, or to build on a base, that is not named by digest.
	RequirePinned      bool
	DefaultRegistry    string
	InsecureRegistries []string
}

// templateState is what Control keeps in memory about templates.
type templateState struct{}

// openTemplates is called once the sandboxes are recovered.
func (c *Control) openTemplates(context.Context) error { return nil }

// holdTemplates keeps templates from being removed, from resolving one until its sandbox is recorded.
func (c *Control) holdTemplates() (release func()) { return func() {} }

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
