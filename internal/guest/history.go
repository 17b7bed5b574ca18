package guest

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// History lists the latest commands, running or ended, newest first.
func (c *Client) History(ctx context.Context, limit int) ([]wire.Process, error) {
	reply, err := c.roundTrip(ctx, wire.Request{Op: wire.OpHistory, Limit: limit})
	if err != nil {
		return nil, err
	} else if len(reply.Processes) > limit {
		return nil, violation("a page of %d processes", len(reply.Processes))
	}
	for _, p := range reply.Processes {
		if err := checkExit(p.Exit); err != nil {
			return nil, err
		}
	}
	return reply.Processes, nil
}

// Tail is the latest output of a command.
type Tail struct {
	// Pieces have only Data and Stderr.
	Pieces []Event
	// Skipped says that there was output before it, and Ended that there will be none after.
	Skipped, Ended bool
}

// Tail has no effect on the command, nor on those who follow it.
func (c *Client) Tail(ctx context.Context, id string, maxBytes int) (Tail, error) {
	reply, err := c.roundTrip(ctx, wire.Request{Op: wire.OpTail, ProcessID: id, Limit: maxBytes})
	if err != nil {
		return Tail{}, err
	}
	return decodeTail(reply.Tail, maxBytes)
}

func decodeTail(sent *wire.Tail, maxBytes int) (Tail, error) {
	const runBytes = 4
	impossible := violation("an impossible end of a command's output")
	if sent == nil || len(sent.Data) > maxBytes || len(sent.Runs) > runBytes*wire.MaxTailRuns || len(sent.Runs)%runBytes != 0 {
		return Tail{}, impossible
	}
	tail, rest, stderr := Tail{Skipped: sent.Skipped, Ended: sent.Ended}, sent.Data, false
	for run := range slices.Chunk(sent.Runs, runBytes) {
		length := int(binary.BigEndian.Uint32(run))
		if length > len(rest) {
			return Tail{}, impossible
		} else if length > 0 {
			tail.Pieces = append(tail.Pieces, Event{Data: rest[:length:length], Stderr: stderr})
		}
		rest, stderr = rest[length:], !stderr
	}
	if len(rest) > 0 {
		return Tail{}, impossible
	}
	return tail, nil
}
