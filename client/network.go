package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// NetworkPolicy says where a sandbox may connect. It is not found if the sandbox was given none.
func (c *Client) NetworkPolicy(ctx context.Context, id string) (apiv1.NetworkPolicy, error) {
	return call[apiv1.NetworkPolicy](ctx, c, request{method: http.MethodGet, path: sandboxPath(id) + "/network-policy"})
}

// NetworkEvents yields the gateway's latest decisions about a sandbox, oldest first: all, or those with one of the outcomes.
func (c *Client) NetworkEvents(ctx context.Context, id string, outcomes ...string) iter.Seq2[apiv1.NetworkEvent, error] {
	return allWhere[apiv1.NetworkEvent](ctx, c, sandboxPath(id)+"/network-events", url.Values{"outcome": outcomes})
}

// SetSecret stores a secret, or gives it a new value.
func (c *Client) SetSecret(ctx context.Context, name string, r apiv1.SetSecretRequest) (apiv1.Secret, error) {
	return call[apiv1.Secret](ctx, c, request{method: http.MethodPut, path: "/secrets/" + segment(name), body: r})
}

// Secrets yields them all, by name, without their values.
func (c *Client) Secrets(ctx context.Context) iter.Seq2[apiv1.Secret, error] {
	return all[apiv1.Secret](ctx, c, "/secrets")
}

// DeleteSecret deletes one that no sandbox uses.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	_, err := call[apiv1.Secret](ctx, c, request{method: http.MethodDelete, path: "/secrets/" + segment(name)})
	return err
}
