package guest

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

func TestChangesSkipsHeartbeats(t *testing.T) {
	says(accepted, heartbeat, frame(wire.KindData, 0, "a"), heartbeat, frame(wire.KindData, 0, "b"), dataEnd).run(t, func(t *testing.T, c *Client) {
		var layer strings.Builder
		if err := c.Changes(t.Context(), &layer); err != nil || layer.String() != "ab" {
			t.Errorf("got %q, %v", layer.String(), err)
		}
		expectClass(t, c.MarkRoot(t.Context()), errs.Guest, "")
	})
}

func TestChangesFromAHostileAgent(t *testing.T) {
	data := frame(wire.KindData, 0, "a")
	for name, test := range map[string]struct {
		agent  agent
		reason string
	}{
		"stops":           {says(accepted, data), "guest_unresponsive"},
		"hangs up":        {saysLast(accepted, data), ""},
		"a second reply":  {says(accepted, data, accepted), ""},
		"empty data":      {says(accepted, frame(wire.KindData, 0, "")), ""},
		"heartbeat flood": {says(accepted, bytes.Repeat(heartbeat, 10_000)), ""},
	} {
		t.Run(name, func(t *testing.T) {
			test.agent.run(t, func(t *testing.T, c *Client) {
				expectClass(t, c.Changes(t.Context(), io.Discard), errs.Guest, test.reason)
			})
		})
	}
}
