package guest

import (
	"context"
	"io"
	"time"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// MarkRoot has the agent note the state of its root, for Changes.
func (c *Client) MarkRoot(ctx context.Context) error { return c.mark(ctx, wire.OpMarkRoot) }

// MarkImage is MarkRoot, as if that had been called before the guest changed anything.
func (c *Client) MarkImage(ctx context.Context) error { return c.mark(ctx, wire.OpMarkImage) }

func (c *Client) mark(ctx context.Context, op wire.Op) error {
	return c.awaitWalk(ctx, op, func([]byte) error { return violation("data in answer to a mark") })
}

// Changes copies to w what the agent says has changed in its root since the last mark or call of Changes, as a layer.
// The caller must check that tar and bound its size, and ctx its time.
func (c *Client) Changes(ctx context.Context, w io.Writer) error {
	return c.awaitWalk(ctx, wire.OpChanges, func(data []byte) error {
		_, err := w.Write(data)
		return err
	})
}

func (c *Client) awaitWalk(ctx context.Context, op wire.Op, take func([]byte) error) error {
	k, _, err := c.begin(ctx, wire.Request{Op: op})
	if err != nil {
		return err
	}
	defer k.end()
	for begun, heartbeats := time.Now(), int64(0); ; {
		frame, err := k.readFrame()
		switch {
		case err != nil:
			return err
		case frame.Kind == wire.KindEnd:
			return nil
		case frame.Kind == wire.KindHeartbeat:
			if heartbeats++; heartbeats > heartbeatBurst+int64(time.Since(begun)/minHeartbeatInterval) {
				return violation("a flood of heartbeats")
			}
		case frame.Kind == wire.KindData && len(frame.Payload) > 0:
			if err := take(frame.Payload); err != nil {
				return err
			}
		default:
			if _, err := decodeReply(frame); err != nil {
				return err
			}
			return violation("a layer with no end")
		}
	}
}

// ApplyLayer unpacks a layer over the guest's root. Each entry must come after its folders.
func (c *Client) ApplyLayer(ctx context.Context, layer io.Reader) error {
	k, _, err := c.begin(ctx, wire.Request{Op: wire.OpApplyLayer})
	if err != nil {
		return err
	}
	return k.send(layer)
}
