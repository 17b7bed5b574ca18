package guest

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// Mount has the guest mount its volumes. It may be repeated.
func (c *Client) Mount(ctx context.Context, mounts []wire.Mount) error {
	if len(mounts) == 0 {
		return nil
	}
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpMount, Mounts: mounts})
	return err
}
