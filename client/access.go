package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// In returns a client that acts in the project with that name or ID. Only the admin token reaches more than its own.
func (c *Client) In(project string) *Client {
	other := *c
	other.project = project
	return &other
}

// As returns a client of the same server that uses another token, in that token's project.
func (c *Client) As(token string) *Client {
	other := c.In("")
	other.token = token
	return other
}

// Identity describes the client's token and project.
func (c *Client) Identity(ctx context.Context) (apiv1.Identity, error) {
	return call[apiv1.Identity](ctx, c, request{method: http.MethodGet, path: "/identity"})
}

// CreateToken mints one that is no wider than the client's. Only this reply has its secret.
func (c *Client) CreateToken(ctx context.Context, r apiv1.CreateTokenRequest) (apiv1.Token, error) {
	return call[apiv1.Token](ctx, c, request{method: http.MethodPost, path: "/tokens", body: r})
}

// Tokens yields the client's own and those that derive from it, oldest first.
func (c *Client) Tokens(ctx context.Context) iter.Seq2[apiv1.Token, error] {
	return all[apiv1.Token](ctx, c, "/tokens")
}

// Token describes one.
func (c *Client) Token(ctx context.Context, id string) (apiv1.Token, error) {
	return call[apiv1.Token](ctx, c, request{method: http.MethodGet, path: "/tokens/" + segment(id)})
}

// RotateToken gives one a new secret.
func (c *Client) RotateToken(ctx context.Context, id string, r apiv1.RotateTokenRequest) (apiv1.Token, error) {
	return call[apiv1.Token](ctx, c, request{method: http.MethodPost, path: "/tokens/" + segment(id) + ":rotate", body: r})
}

// RevokeToken ends one, those that derive from it, and all that they have open.
func (c *Client) RevokeToken(ctx context.Context, id string) error {
	_, err := call[apiv1.Token](ctx, c, request{method: http.MethodDelete, path: "/tokens/" + segment(id)})
	return err
}

// CreateProject makes one. Like the other calls on projects, it needs the admin token.
func (c *Client) CreateProject(ctx context.Context, r apiv1.CreateProjectRequest) (apiv1.Project, error) {
	return call[apiv1.Project](ctx, c, request{method: http.MethodPost, path: "/projects", body: r})
}

// Projects yields them all, by name.
func (c *Client) Projects(ctx context.Context) iter.Seq2[apiv1.Project, error] {
	return all[apiv1.Project](ctx, c, "/projects")
}

// Project describes the one with that name or ID.
func (c *Client) Project(ctx context.Context, name string) (apiv1.Project, error) {
	return call[apiv1.Project](ctx, c, request{method: http.MethodGet, path: "/projects/" + segment(name)})
}

// SetQuota replaces all of a project's.
func (c *Client) SetQuota(ctx context.Context, name string, quota apiv1.Quota) (apiv1.Project, error) {
	return call[apiv1.Project](ctx, c, request{method: http.MethodPatch, path: "/projects/" + segment(name), body: apiv1.UpdateProjectRequest{Quota: &quota}})
}

// DeleteProject deletes one that has no sandboxes, with its tokens, secrets and templates.
func (c *Client) DeleteProject(ctx context.Context, name string) error {
	_, err := call[apiv1.Project](ctx, c, request{method: http.MethodDelete, path: "/projects/" + segment(name)})
	return err
}
