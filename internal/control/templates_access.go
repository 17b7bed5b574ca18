package control

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
	"github.com/hutch-sandbox/hutch/internal/oci"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// IsSharedTemplate reports whether a name means the default project's template in every project. They are those of `hutch setup`.
func IsSharedTemplate(name string) bool {
	return slices.Contains([]string{apiv1.DefaultTemplate, "seed", apiv1.InterpreterTemplate, interpreter.TemplateAlias}, name)
}

func (c *Control) templatesOf(who *caller) *image.Store {
	return c.node.Templates().Of(ownerOf(who.project.ID))
}

// templatesWith returns the store in which the caller finds a reference.
func (c *Control) templatesWith(who *caller, reference string) *image.Store {
	if IsSharedTemplate(image.NameOf(reference)) {
		return c.node.Templates()
	}
	return c.templatesOf(who)
}

func (c *Control) buildFolder(project string) string {
	return filepath.Join(c.node.BuildFolder(), ownerOf(project))
}

func (c *Control) resolveTemplate(who *caller, field, reference string) (image.Template, error) {
	if err := who.mayUseTemplate(field, reference); err != nil {
		return image.Template{}, err
	}
	t, err := c.templatesWith(who, reference).Resolve(reference)
	return t, who.withoutOtherNames(reference, err)
}

// templateNames lists all that the caller may use, in order.
func (c *Control) templateNames(who *caller) ([]image.Name, error) {
	names, err := c.templatesOf(who).Names()
	if who.project.ID != store.DefaultProject && err == nil {
		var defaults []image.Name
		defaults, err = c.node.Templates().Names()
		names = append(names, slices.DeleteFunc(defaults, func(n image.Name) bool { return !IsSharedTemplate(n.Name) })...)
		slices.SortFunc(names, func(a, b image.Name) int { return strings.Compare(a.Name, b.Name) })
	}
	return slices.DeleteFunc(names, func(n image.Name) bool { return !within(who.token.Grant.Templates, n.Name) }), err
}

func (who *caller) mayUseTemplate(field, reference string) error {
	if allowed := who.token.Grant.Templates; !within(allowed, image.NameOf(reference)) {
		return beyond(field, "the token may use only the templates %q", allowed)
	}
	return nil
}

func (who *caller) mayChangeTemplate(reference string) error {
	if name := image.NameOf(reference); IsSharedTemplate(name) && (!who.admin || who.project.ID != store.DefaultProject) {
		return beyond("name", "all projects share %s, so only the admin token may change it, in the default project", name)
	}
	return who.mayUseTemplate("name", reference)
}

// withoutOtherNames drops the list of what there is from an error, unless the caller could ask for all of that.
func (who *caller) withoutOtherNames(reference string, err error) error {
	mayList := who.require(apiv1.ScopeTemplatesRead) == nil && who.token.Grant.Templates == nil &&
		(who.project.ID == store.DefaultProject || !IsSharedTemplate(image.NameOf(reference)))
	if errors.Is(err, errs.NotFound) && !mayList {
		return errs.New(errs.NotFound, "template %q not found", reference).With("resource", "template")
	}
	return err
}

// importOptions lends the server's registry credentials, and its stored layers, to the admin token alone.
func (c *Control) importOptions(who *caller) oci.Options {
	o := c.options.Templates
	options := oci.Options{RequirePinned: o.RequirePinned, DefaultRegistry: o.DefaultRegistry, InsecureRegistries: o.InsecureRegistries}
	if !who.admin {
		options.Credentials, options.ProveLayers = &oci.Credentials{}, true
	}
	return options
}

// pull is closed to a token with an egress ceiling: the token chooses the host, and a registry may send the server to any other.
func (c *Control) pull(ctx context.Context, who *caller, reference string, options oci.Options) (image.Template, error) {
	if who.token.Grant.Egress != nil {
		return image.Template{}, beyond("image", "a token with an egress ceiling cannot have the server pull %.200q: upload it", reference)
	}
	return oci.Pull(ctx, c.templatesOf(who), reference, options)
}
