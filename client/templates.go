package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func templatePath(reference string) string { return "/templates/" + segment(reference) }

// Template describes all of a name, or the one variant that name:tag or name@sha256:<hex> selects.
func (c *Client) Template(ctx context.Context, reference string) (apiv1.Template, error) {
	return call[apiv1.Template](ctx, c, request{method: http.MethodGet, path: templatePath(reference)})
}

// Templates yields them all, by name. An error is the last thing that it yields.
func (c *Client) Templates(ctx context.Context) iter.Seq2[apiv1.Template, error] {
	return all[apiv1.Template](ctx, c, "/templates")
}

// ImportTemplate has the server pull an image as name or name:tag. The result has that one variant.
func (c *Client) ImportTemplate(ctx context.Context, name string, r apiv1.ImportTemplateRequest) (apiv1.Template, error) {
	return call[apiv1.Template](ctx, c, request{method: http.MethodPost, path: templatePath(name) + ":import", body: r})
}

// UploadTemplate is ImportTemplate for a tar, plain or compressed, of an OCI layout, of `docker save`, or of a root
// file system.
func (c *Client) UploadTemplate(ctx context.Context, name string, archive io.Reader, o apiv1.UploadTemplateOptions) (t apiv1.Template, err error) {
	query := url.Values{"source": {o.Source}, "image": {o.Image}}
	for key, argv := range map[string][]string{"start": o.Start, "ready": o.Ready} {
		text, err := encode(argv)
		if err != nil {
			return t, err
		} else if len(argv) > 0 {
			query.Set(key, string(text))
		}
	}
	if o.ReadyTimeout != 0 {
		query.Set("ready_timeout", o.ReadyTimeout.String())
	}
	address := c.base.String() + "/v1" + templatePath(name) + ":upload?" + query.Encode()
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, address, io.NopCloser(archive))
	if err != nil {
		return t, err
	}
	out.Header.Set("Content-Type", "application/x-tar")
	in, err := c.send(out, c.token)
	if err != nil {
		return t, err
	}
	defer in.Body.Close()
	if err := json.NewDecoder(in.Body).Decode(&t); err != nil {
		return t, fmt.Errorf("%s does not answer as hutch does: %w", c.base.Redacted(), err)
	}
	return t, nil
}

// TagTemplate points name or name:tag at the template that source refers to.
func (c *Client) TagTemplate(ctx context.Context, name, source string) (apiv1.Template, error) {
	return call[apiv1.Template](ctx, c,
		request{method: http.MethodPost, path: templatePath(name) + ":tag", body: apiv1.TagTemplateRequest{Source: source}})
}

// DeleteTemplate removes all of a name, or one of its tags or digests. It fails for one that a sandbox uses.
func (c *Client) DeleteTemplate(ctx context.Context, reference string) (apiv1.TemplateCleanup, error) {
	return call[apiv1.TemplateCleanup](ctx, c, request{method: http.MethodDelete, path: templatePath(reference)})
}

// PruneTemplates removes all that has neither a tag nor a sandbox, the cache of builds included.
func (c *Client) PruneTemplates(ctx context.Context) (apiv1.TemplateCleanup, error) {
	return call[apiv1.TemplateCleanup](ctx, c, request{method: http.MethodPost, path: "/templates:prune"})
}
