package guest

import (
	"context"
	"io"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// WriteFile replaces a guest's file with all of content, or not at all. Only ctx bounds how long that takes,
// as long as the agent keeps reading.
func (c *Client) WriteFile(ctx context.Context, file wire.File, content io.Reader) error {
	k, _, err := c.begin(ctx, wire.Request{Op: wire.OpWriteFile, File: &file})
	if err != nil {
		return err
	}
	return k.send(content)
}

// ReadFile copies a guest's file to w. It fails with errs.TooLarge rather than copy more than maxBytes.
func (c *Client) ReadFile(ctx context.Context, file wire.File, w io.Writer, maxBytes int64) error {
	k, _, err := c.begin(ctx, wire.Request{Op: wire.OpReadFile, File: &file})
	if err != nil {
		return err
	}
	defer k.end()
	for room := maxBytes; ; {
		frame, err := k.readFrame()
		switch {
		case err != nil:
			return err
		case frame.Kind == wire.KindEnd:
			return nil
		case frame.Kind != wire.KindData || len(frame.Payload) == 0:
			if _, err := decodeReply(frame); err != nil {
				return err
			}
			return violation("a file with no end")
		}
		if room -= int64(len(frame.Payload)); room < 0 {
			return errs.New(errs.TooLarge, "%q has more than the %d bytes that there is room for", file.Path, maxBytes).
				With("reason", "too_large")
		}
		if _, err := w.Write(frame.Payload); err != nil {
			return err
		}
	}
}
