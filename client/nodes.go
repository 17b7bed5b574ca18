package client

import (
	"context"
	"iter"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func nodePath(node string) string { return "/nodes/" + segment(node) }

// Nodes yields a cluster's, in the order of their joining. Like the other calls on nodes, it needs the admin token.
func (c *Client) Nodes(ctx context.Context) iter.Seq2[apiv1.Node, error] {
	return all[apiv1.Node](ctx, c, "/nodes")
}

// Node describes the one with that ID or name.
func (c *Client) Node(ctx context.Context, node string) (apiv1.Node, error) {
	return call[apiv1.Node](ctx, c, request{method: http.MethodGet, path: nodePath(node)})
}

// DrainNode begins to move a node's sandboxes to others, and does not wait. The drain is complete once its Sandboxes is 0.
func (c *Client) DrainNode(ctx context.Context, node string) (apiv1.Node, error) {
	return call[apiv1.Node](ctx, c, request{method: http.MethodPost, path: nodePath(node) + ":drain", idempotent: true})
}

// UndrainNode lets one take sandboxes again. Those that have moved do not come back.
func (c *Client) UndrainNode(ctx context.Context, node string) (apiv1.Node, error) {
	return call[apiv1.Node](ctx, c, request{method: http.MethodPost, path: nodePath(node) + ":undrain", idempotent: true})
}

// DeleteNode removes one that is lost or has no sandbox, and ends its certificate.
func (c *Client) DeleteNode(ctx context.Context, node string) error {
	_, err := call[apiv1.Node](ctx, c, request{method: http.MethodDelete, path: nodePath(node)})
	return err
}

// CreateNodeToken mints one with which any number of nodes may join until it expires.
func (c *Client) CreateNodeToken(ctx context.Context, r apiv1.CreateNodeTokenRequest) (apiv1.NodeToken, error) {
	return call[apiv1.NodeToken](ctx, c, request{method: http.MethodPost, path: "/node-tokens", body: r})
}
