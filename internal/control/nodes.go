package control

import (
	"cmp"
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The limits of nodes' tokens. docs/cluster.md lists them.
const (
	defaultNodeTokenLifetime = time.Hour
	maxNodeTokenLifetime     = 24 * time.Hour
)

// inCluster is false of one machine with a bucket, which could not start again without its own node.
func (c *Control) inCluster() bool { return c.fleet != nil && !c.fleet.Replica.Alone }

func (c *Control) permitOnNodes(ctx context.Context) error {
	if err := c.Permit(ctx, apiv1.ScopeAdmin); err != nil || c.inCluster() {
		return err
	}
	return errs.New(errs.Conflict, "this server is one machine, and has no nodes: docs/cluster.md says how to make a cluster").With("reason", "no_cluster")
}

// Nodes lists those whose IDs sort after one, which is in the order of their joining.
func (c *Control) Nodes(ctx context.Context, afterID string, limit int) (page []apiv1.Node, more bool, err error) {
	if err := c.Permit(ctx, apiv1.ScopeAdmin); err != nil || !c.inCluster() {
		return nil, false, err
	}
	page, err = c.fleet.Nodes(ctx, afterID, limit+1)
	return firstOf(page, limit, err)
}

// Node describes the one with that ID or name.
func (c *Control) Node(ctx context.Context, node string) (apiv1.Node, error) {
	if err := firstError(c.permitOnNodes(ctx), checkText("node", node, maxNameBytes)); err != nil {
		return apiv1.Node{}, err
	}
	return c.fleet.Node(ctx, node)
}

// DrainNode has a node's sandboxes moved to others, and keeps new ones away. With false it takes sandboxes again.
func (c *Control) DrainNode(ctx context.Context, node string, draining bool) (apiv1.Node, error) {
	found, err := c.Node(ctx, node)
	if err != nil {
		return found, err
	}
	err = c.fleet.SetDraining(ctx, found.ID, draining)
	if c.recordNode(ctx, map[bool]string{true: "node.drain", false: "node.undrain"}[draining], found, err); err != nil {
		return found, err
	}
	return c.fleet.Node(accepted(ctx), found.ID)
}

// RemoveNode ends the certificate of one that is lost, or that has no sandbox.
func (c *Control) RemoveNode(ctx context.Context, node string) (apiv1.Node, error) {
	found, err := c.Node(ctx, node)
	if err != nil {
		return found, err
	}
	err = c.fleet.RemoveNode(ctx, found.ID)
	c.recordNode(ctx, "node.remove", found, err)
	return found, err
}

// CreateNodeToken returns one with which any number of nodes may join until it expires. A lifetime of 0 is the default.
func (c *Control) CreateNodeToken(ctx context.Context, lifetime time.Duration) (apiv1.NodeToken, error) {
	if err := c.permitOnNodes(ctx); err != nil {
		return apiv1.NodeToken{}, err
	} else if lifetime < 0 || lifetime > maxNodeTokenLifetime {
		return apiv1.NodeToken{}, errs.Field("expires_in", "must be 24 hours at most")
	}
	expiresAt := time.Now().UTC().Add(cmp.Or(lifetime, defaultNodeTokenLifetime)).Truncate(time.Millisecond)
	token, err := c.fleet.JoinToken(expiresAt)
	c.options.Audit.Add(c.compose(apiv1.ServerChain, "", authorOf(ctx), "node.token", err, details{"expires_at": expiresAt.Format(time.RFC3339)}))
	return apiv1.NodeToken{Token: token, ExpiresAt: expiresAt}, err
}

func (c *Control) recordNode(ctx context.Context, action string, n apiv1.Node, failure error) {
	c.options.Audit.Add(c.compose(apiv1.ServerChain, "", authorOf(ctx), action, failure, details{"node": n.ID, "name": n.Name}))
}
