package client

import (
	"context"
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Host describes the server and its machine. It needs the admin token.
func (c *Client) Host(ctx context.Context) (apiv1.Host, error) {
	return call[apiv1.Host](ctx, c, request{method: http.MethodGet, path: "/host"})
}
