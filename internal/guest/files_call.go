package guest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// maxLineBytes holds two paths with every byte escaped.
	maxLineBytes = 64 << 10
	// maxListBytes bounds what one listing can make the host hold.
	maxListBytes = 16 << 20
)

// Interruptible is data whose reads can block, such as a request's body.
type Interruptible interface {
	io.Reader
	// Interrupt makes a read that is blocked, or a later one, end soon.
	Interrupt()
}

// fileCall is a call in which the agent may send heartbeats at any point. As a reader it gives the data that follows the
// reply, and io.EOF only if the agent said that this was all.
type fileCall struct {
	*call
	reply wire.FilesReply

	begunAt    time.Time
	heartbeats int64

	rest []byte
	err  error
}

// beginOnFile is begin for such a call.
func (c *Client) beginOnFile(ctx context.Context, op wire.Op, file wire.File, options wire.FilesRequest) (*fileCall, error) {
	k, err := c.newCall(ctx)
	if err != nil {
		return nil, err
	}
	f := &fileCall{call: k, begunAt: time.Now()}
	if err = k.explain(wire.WriteMessage(k, wire.KindRequest, wire.Request{Op: op, File: &file, Files: &options})); err == nil {
		f.reply, err = f.nextReply()
	}
	if err != nil {
		k.end()
		return nil, err
	}
	return f, nil
}

func (c *Client) askOnFile(ctx context.Context, op wire.Op, file wire.File, options wire.FilesRequest) (wire.FilesReply, error) {
	f, err := c.beginOnFile(ctx, op, file, options)
	if err != nil {
		return wire.FilesReply{}, err
	}
	f.end()
	return f.reply, nil
}

func (f *fileCall) nextFrame() (wire.Frame, error) {
	for {
		frame, err := f.readFrame()
		if err != nil || frame.Kind != wire.KindHeartbeat {
			return frame, err
		}
		if f.heartbeats++; f.heartbeats > heartbeatBurst+int64(time.Since(f.begunAt)/minHeartbeatInterval) {
			return wire.Frame{}, violation("a flood of heartbeats")
		}
	}
}

func (f *fileCall) nextReply() (wire.FilesReply, error) {
	frame, err := f.nextFrame()
	if err != nil {
		return wire.FilesReply{}, err
	}
	return decodeFilesReply(frame)
}

func decodeFilesReply(frame wire.Frame) (wire.FilesReply, error) {
	reply, err := decodeReply(frame)
	if refusal, ok := errors.AsType[*errs.Error](err); ok && refusal.Detail("reason") == string(wire.ReasonPathNotFound) {
		err = refusal.With("resource", "path")
	}
	if err != nil || reply.Files == nil {
		return wire.FilesReply{}, err
	}
	return *reply.Files, nil
}

func (f *fileCall) Read(p []byte) (int, error) {
	if len(f.rest) == 0 && f.err == nil {
		f.rest, f.err = f.nextData()
	}
	if len(f.rest) == 0 {
		return 0, f.err
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}

func (f *fileCall) nextData() ([]byte, error) {
	frame, err := f.nextFrame()
	switch {
	case err != nil:
		return nil, err
	case frame.Kind == wire.KindEnd:
		return nil, io.EOF
	case frame.Kind == wire.KindData && len(frame.Payload) > 0:
		return frame.Payload, nil
	}
	if _, err := decodeFilesReply(frame); err != nil {
		return nil, err
	}
	return nil, violation("data with no end")
}

// upload sends the data that the call waits for, reads the reply to it, and ends the call. The reply may come first, as a
// refusal. Data that can block must be Interruptible.
func (f *fileCall) upload(data io.Reader) (wire.FilesReply, error) {
	from := &source{data: gathering{data}}
	sent := make(chan error, 1)
	go func() {
		err := wire.SendData(f.call, from)
		sent <- err
		if err != nil {
			_ = f.stream.CloseWrite() // the agent then removes the part that it has, and says so
		}
	}()
	reply, err := f.nextReply()
	interrupt := func() {
		if blocked, ok := data.(Interruptible); ok {
			blocked.Interrupt()
		}
	}
	var sendErr error
	select {
	case sendErr = <-sent:
		if f.end(); sendErr != nil {
			interrupt() // net/http waits for the rest of a body before it answers
		}
		if from.err != nil && f.ctx.Err() == nil {
			return reply, from.err
		}
	default:
		f.end()
		interrupt()
		sendErr = <-sent
	}
	if err == nil && sendErr != nil {
		return reply, violation("it confirmed data that it never got")
	}
	return reply, err
}

// gathering fills each read. Nobody waits for a part of a file, and each piece costs the guest several system calls.
type gathering struct{ from io.Reader }

func (g gathering) Read(p []byte) (filled int, err error) {
	for filled < len(p) && err == nil {
		var n int
		n, err = g.from.Read(p[filled:])
		filled += n
	}
	return filled, err
}

// eachLine decodes the call's data as lines of JSON, until it ends or visit fails.
func eachLine[T any](f *fileCall, visit func(item T, bytes int) error) error {
	lines := bufio.NewReaderSize(f, maxLineBytes)
	for {
		var item T
		line, err := lines.ReadSlice('\n')
		switch {
		case err == io.EOF && len(line) == 0:
			return nil
		case err == io.EOF, errors.Is(err, bufio.ErrBufferFull), err == nil && json.Unmarshal(line, &item) != nil:
			return violation("a line that cannot be read")
		case err != nil:
			return err
		}
		if err := visit(item, len(line)); err != nil {
			return err
		}
	}
}

var errListFull = errors.New("the list is full")

// readList reads at most wire.MaxListed items and maxListBytes, and says whether there were more.
func readList[T any](f *fileCall, check func(T) error) (items []T, truncated bool, err error) {
	room := maxListBytes
	err = eachLine(f, func(item T, bytes int) error {
		if room -= bytes; room < 0 || len(items) == wire.MaxListed {
			return errListFull
		}
		items = append(items, item)
		return check(item)
	})
	if err != nil && !errors.Is(err, errListFull) {
		return nil, false, err
	}
	return items, err != nil, nil
}
