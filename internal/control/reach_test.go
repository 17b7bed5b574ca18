package control

import (
	"context"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// awayNode is back after some tries.
type awayNode struct {
	Hosts
	tries int
}

func (n *awayNode) Guest(context.Context, string) (*guest.Client, error) {
	if n.tries--; n.tries > 0 {
		return nil, errs.New(errs.Unavailable, "away").With("reason", apiv1.ReasonNodeUnreachable)
	}
	return &guest.Client{}, nil
}

// A command is recorded as started before its agent is told, so a start that gave up would be lost.
func TestOnlyWorkUnderWayWaitsForANodeThatIsAway(t *testing.T) {
	c, ctx := withoutNode(t)
	running := store.Sandbox{ID: "sbx_1", ProjectID: store.DefaultProject, Condition: store.Condition{State: store.Running}}
	check(t, c.store.AddSandbox(ctx, running, store.Operation{ID: "op_1"}, nil))
	for policy, waits := range map[ifAsleep]bool{keepWaiting: true, wakeForCommand: false, wakeOrRefuse: false, refuse: false} {
		c.node = &awayNode{tries: 2 * maxDisconnects}
		if err := c.persist(ctx, running.ID, policy, func(*guest.Client) error { return nil }); (err == nil) != waits {
			t.Errorf("policy %d gave %v", policy, err)
		}
	}
}
