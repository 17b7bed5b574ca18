package api

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/oci"
)

// templatePath takes a tag or a digest too, with its colon written as %3A.
const templatePath = "/templates/{name}"

var templateRoutes = []route{
	manage(http.MethodGet, "/templates", "listTemplates", "List templates, by name.",
		apiv1.ScopeTemplatesRead, paged, http.StatusOK, listTemplates),
	manage(http.MethodGet, templatePath, "getTemplate", "Describe a name, or one of its tags or digests.",
		apiv1.ScopeTemplatesRead, 0, http.StatusOK, getTemplate),
	manage(http.MethodDelete, templatePath, "deleteTemplate", "Remove a name, or one of its tags or digests, unless it is in use.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, deleteTemplate),
	manage(http.MethodPost, templatePath+":import", "importTemplate", "Make a template from an image in a registry.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, importTemplate),
	manage(http.MethodPost, templatePath+":upload", "uploadTemplate",
		"Make a template from a tar of an OCI layout, of `docker save`, or of a root file system.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, uploadTemplate).sending("application/x-tar").withQuery(
		queryParameter{name: "source", kind: "string", description: "Recorded as the archive's name."},
		queryParameter{name: "image", kind: "string", description: "Selects one of several images in the archive."},
		queryParameter{name: "start", kind: "string", description: "The start command, as a JSON array."},
		queryParameter{name: "ready", kind: "string", description: "The readiness command, as a JSON array."},
		queryParameter{name: "ready_timeout", kind: "string", description: "A duration such as 30s."},
	),
	manage(http.MethodPost, templatePath+":tag", "tagTemplate", "Point a name or a tag at a template.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, tagTemplate),
	manage(http.MethodPost, "/templates:prune", "pruneTemplates", "Remove all that has neither a tag nor a sandbox.",
		apiv1.ScopeTemplatesWrite, 0, http.StatusOK, pruneTemplates),
}

func (c *call) templateReference() string {
	reference, _ := url.PathUnescape(c.parameters["name"]) // package http has checked the escapes
	return reference
}

func listTemplates(c *call, _ none) (apiv1.Page[apiv1.Template], error) {
	return list(c,
		func(after string, limit int) ([]control.NamedTemplate, bool, error) {
			return c.Control.Templates(c.ctx, after, limit)
		},
		func(t control.NamedTemplate) (string, apiv1.Template) { return t.Name, presentTemplate(t) })
}

func getTemplate(c *call, _ none) (apiv1.Template, error) {
	t, err := c.Control.Template(c.ctx, c.templateReference())
	return presentTemplate(t), err
}

func deleteTemplate(c *call, _ none) (apiv1.TemplateCleanup, error) {
	cleanup, err := c.Control.RemoveTemplate(c.ctx, c.templateReference())
	return apiv1.TemplateCleanup(cleanup), err
}

func pruneTemplates(c *call, _ none) (apiv1.TemplateCleanup, error) {
	cleanup, err := c.Control.PruneTemplates(c.ctx)
	return apiv1.TemplateCleanup(cleanup), err
}

func tagTemplate(c *call, r apiv1.TagTemplateRequest) (apiv1.Template, error) {
	t, err := c.Control.TagTemplate(c.ctx, c.templateReference(), r.Source)
	return presentTemplate(t), err
}

func importTemplate(c *call, r apiv1.ImportTemplateRequest) (apiv1.Template, error) {
	t, err := c.Control.ImportTemplate(c.ctx, control.ImportRequest{
		Target: c.templateReference(), Source: r.Image, Credentials: (*oci.Credentials)(r.Credentials), RequirePinned: r.RequirePinned,
		Start: r.Start, Ready: r.Ready, ReadyTimeout: time.Duration(r.ReadyTimeout),
	})
	return presentTemplate(t), err
}

func uploadTemplate(c *call, _ none) (apiv1.Template, error) {
	query := c.r.URL.Query()
	r := control.ImportRequest{
		Target: c.templateReference(), Source: query.Get("source"), Select: query.Get("image"),
		Archive: archiveBody{c.r.Body, http.NewResponseController(c.w)},
	}
	for name, argv := range map[string]*[]string{"start": &r.Start, "ready": &r.Ready} {
		if query.Has(name) && json.Unmarshal([]byte(query.Get(name)), argv) != nil {
			return apiv1.Template{}, errs.Field(name, "must be a JSON array of strings")
		}
	}
	if query.Has("ready_timeout") {
		timeout, err := apiv1.ParseDuration(query.Get("ready_timeout"))
		if err != nil {
			return apiv1.Template{}, errs.Field("ready_timeout", "%w", err)
		}
		r.ReadyTimeout = time.Duration(timeout)
	}
	t, err := c.Control.ImportTemplate(c.ctx, r)
	return presentTemplate(t), err
}

// archiveBody may take any time, but may not stall: an import holds a place among few.
type archiveBody struct {
	body       io.Reader
	connection *http.ResponseController
}

func (a archiveBody) Read(p []byte) (int, error) {
	_ = a.connection.SetReadDeadline(time.Now().Add(front.BodyTimeout))
	n, err := a.body.Read(p)
	if err != nil && err != io.EOF {
		return n, errs.New(errs.Invalid, "the archive did not arrive whole: %v", err)
	}
	_ = a.connection.SetReadDeadline(time.Time{})
	return n, err
}

func presentTemplate(t control.NamedTemplate) apiv1.Template {
	shown := apiv1.Template{Name: t.Name, Variants: []apiv1.TemplateVariant{}, CreatedAt: t.CreatedAt, UpdatedAt: t.UpdatedAt}
	for _, version := range t.Versions {
		variant := presentVariant(version)
		if len(version.Tags) == 0 {
			variant.Reference = t.Name + "@" + version.Digest
			shown.Variants = append(shown.Variants, variant)
		}
		for _, tag := range version.Tags {
			variant.Reference = t.Name + ":" + tag
			shown.Variants = append(shown.Variants, variant)
		}
	}
	return shown
}

func presentVariant(v control.TemplateVersion) apiv1.TemplateVariant {
	c, size := v.Config, v.DefaultSize
	shown := apiv1.TemplateVariant{
		ContentHash: v.Digest, Arch: runtime.GOARCH, BuiltAt: v.StoredAt, HasBaseSnapshot: len(v.Snapshots) > 0,
		Snapshots: []apiv1.TemplateSnapshot{}, Layers: []apiv1.TemplateLayer{}, Inputs: []apiv1.TemplateInput{},
		Resources: apiv1.Resources{VCPU: &size.VCPU, MemoryMiB: &size.MemoryMiB, DiskMiB: &size.DiskMiB},
		Config: apiv1.TemplateConfig{
			User: c.User, WorkDir: c.WorkDir, Env: c.Env,
			TemplateStartup: apiv1.TemplateStartup{Start: c.Start, Ready: c.Ready, ReadyTimeout: apiv1.Duration(c.ReadyTimeout)},
			Entrypoint:      c.Entrypoint, Cmd: c.Cmd, Shell: c.Shell, Labels: c.Labels,
			ExposedPorts: c.ExposedPorts, Volumes: c.Volumes, StopSignal: c.StopSignal, OnBuild: c.OnBuild,
		},
	}
	for i, layer := range v.Layers {
		shown.Layers = append(shown.Layers, apiv1.TemplateLayer{Digest: layer, SizeBytes: v.LayerBytes[i]})
		shown.ArtifactSizeBytes += v.LayerBytes[i]
	}
	for _, input := range v.Inputs {
		shown.Inputs = append(shown.Inputs, apiv1.TemplateInput(input))
	}
	for _, s := range v.Snapshots {
		shown.Snapshots = append(shown.Snapshots, apiv1.TemplateSnapshot{VCPU: s.VCPU, MemoryMiB: s.MemoryMiB, SnapshotHash: s.Name})
	}
	return shown
}
