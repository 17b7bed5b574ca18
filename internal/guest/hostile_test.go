package guest

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

func oversized(kind wire.Kind) []byte {
	return append(frame(kind, 1, "")[:9], 0xff, 0xff, 0xff, 0xff)
}

func TestHostileAgent(t *testing.T) {
	const broken, silent = "", "guest_unresponsive"
	for name, test := range map[string]struct {
		call   func(*testing.T, *Client) error
		agent  agent
		reason string
	}{
		"no reply":         {kill, says(), silent},
		"half a reply":     {kill, says(accepted[:14]), silent},
		"hangs up":         {kill, saysLast(), broken},
		"oversized reply":  {kill, says(oversized(wire.KindReply)), broken},
		"reply is no JSON": {kill, says(reply("{")), broken},
		"heartbeat first":  {kill, says(heartbeat, accepted), broken},
		"unknown reason":   {kill, says(reply(`{"failure":{"reason":"other"}}`)), broken},

		"another process":     {describe, says(reply(`{"processes":[{"id":"q"}]}`)), broken},
		"described exit":      {describe, says(reply(`{"processes":[{"id":"p","exit":{"code":-1}}]}`)), broken},
		"long page":           {list, says(reply(`{"processes":[{"id":"b"},{"id":"c"},{"id":"d"}]}`)), broken},
		"endless empty pages": {list, says(reply(`{"more":true}`)), broken},
		"page goes back":      {list, says(reply(`{"processes":[{"id":"a"}]}`)), broken},
		"page out of order":   {list, says(reply(`{"processes":[{"id":"c"},{"id":"b"}]}`)), broken},
		"page with an exit":   {list, says(reply(`{"processes":[{"id":"b","exit":{}}]}`)), broken},

		"attach to nothing": {drain, says(accepted), broken},
		"output stops":      {drain, says(attached, stdout(1), heartbeat), silent},
		"no exit":           {drain, saysLast(attached, stdout(1)), broken},
		"oversized output":  {drain, says(attached, oversized(wire.KindStdout)), broken},
		"empty output":      {drain, says(attached, frame(wire.KindStdout, 1, "")), broken},
		"skipped number":    {drain, says(attached, stdout(2)), broken},
		"repeated number":   {drain, says(attached, stdout(1), stdout(1)), broken},
		"inexact number":    {drain, says(attached, frame(wire.KindGap, maxSeq-1, ""), stdout(maxSeq), stdout(maxSeq+1)), broken},
		"late gap":          {drain, says(attached, stdout(1), frame(wire.KindGap, 5, "")), broken},
		"huge gap":          {drain, says(attached, frame(wire.KindGap, math.MaxUint64, "")), broken},
		"unknown kind":      {drain, says(attached, frame(200, 1, "x")), broken},
		"heartbeat flood":   {drain, says(attached, bytes.Repeat(heartbeat, 10_000)), broken},

		"file stops":        {download, says(accepted, frame(wire.KindData, 0, "x")), silent},
		"file is cut":       {download, saysLast(accepted, frame(wire.KindData, 0, "x")), broken},
		"file of nothings":  {download, says(accepted, frame(wire.KindData, 0, "")), broken},
		"file with a reply": {download, says(accepted, accepted), broken},

		"upload not confirmed":    {upload(1), says(accepted), silent},
		"upload not read":         {upload(1 << 20), says(accepted), silent},
		"upload confirmed unread": {upload(1 << 20), says(accepted, accepted), broken},
	} {
		t.Run(name, func(t *testing.T) {
			test.agent.run(t, func(t *testing.T, c *Client) {
				expectClass(t, test.call(t, c), errs.Guest, test.reason)
				if c.Closed() || c.session.NumStreams() != 0 {
					t.Errorf("session closed: %v; streams left: %d", c.Closed(), c.session.NumStreams())
				}
			})
		})
	}
}

func TestImpossibleExitIsWithheld(t *testing.T) {
	for _, status := range []string{
		``, `null`, `[]`, `{"code":-1}`, `{"code":256}`, `{"code":1e99}`, `{"signal":-1}`, `{"signal":65}`,
		`{"wall_time_ns":-1}`, `{"cpu_time_ns":-1}`, `{"peak_memory_bytes":-1}`,
	} {
		says(attached, exit(status)).run(t, func(t *testing.T, c *Client) {
			output, err := c.Attach(t.Context(), "p", 0)
			must(t, err)
			defer output.Close()
			if event, err := output.Next(); !errors.Is(err, errs.Guest) || event.Exit != nil {
				t.Errorf("%s: got %+v, %v", status, event.Exit, err)
			}
		})
	}
}

func TestSequenceNumbersDoNotWrap(t *testing.T) {
	says(attached, stdout(0)).run(t, func(t *testing.T, c *Client) {
		output, err := c.Attach(t.Context(), "p", math.MaxUint64)
		must(t, err)
		defer output.Close()
		_, err = output.Next()
		expectClass(t, err, errs.Guest, "")
	})
}

// A command may be quiet for ever, so heartbeats at the right pace are no fault.
func TestOnlyTheContextEndsPacedHeartbeats(t *testing.T) {
	agent(func(stream *wire.Stream, _ wire.Request) {
		for _, err := stream.Write(attached); err == nil; _, err = stream.Write(heartbeat) {
			time.Sleep(wire.HeartbeatInterval)
		}
	}).run(t, func(t *testing.T, c *Client) {
		cause := errors.New("out of patience")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 2*time.Hour, cause)
		defer cancel()
		output, err := c.Attach(ctx, "p", 0)
		must(t, err)
		defer output.Close()
		time.Sleep(time.Hour) // those that pile up meanwhile are no flood
		if _, err := output.Next(); !errors.Is(err, cause) {
			t.Errorf("got %v", err)
		}
	})
}

func TestReplyCannotMultiplyInMemory(t *testing.T) {
	const size = 1 << 20
	for _, item := range []string{"0,", "{},"} {
		// The second list would hide the first from a check of the decoded length.
		bomb := reply(`{"processes":[` + strings.Repeat(item, size/len(item)) + `{}],"processes":[]}`)
		says(bomb).run(t, func(t *testing.T, c *Client) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			expectClass(t, list(t, c), errs.Guest, "")
			runtime.ReadMemStats(&after)
			if used := after.TotalAlloc - before.TotalAlloc; used > 32*size {
				t.Errorf("a reply of 1 MiB took %d MiB", used>>20)
			}
		})
	}
}

func FuzzAgentReplies(f *testing.F) {
	calls := []func(*testing.T, *Client) error{kill, describe, list, download, upload(10), followChecked}
	for i := range calls {
		f.Add(uint8(i), true, slices.Concat(attached, frame(wire.KindGap, 4, ""), stdout(5), heartbeat, exit(`{"code":3}`)))
		f.Add(uint8(i), false, slices.Concat(accepted, frame(wire.KindData, 0, "data"), dataEnd))
		f.Add(uint8(i), true, reply(`{"failure":{"message":"\u001b[2J\n\u202e`+strings.Repeat("é", 2000)+`"}}`))
	}
	f.Fuzz(func(t *testing.T, which uint8, hangUp bool, answer []byte) {
		hostile := says(answer)
		if hangUp {
			hostile = saysLast(answer)
		}
		hostile.run(t, func(t *testing.T, c *Client) {
			err := calls[int(which)%len(calls)](t, c)
			if err == nil {
				return
			}
			text := err.Error()
			if errs.From(err).Class == errs.Internal || utf8.RuneCountInString(text) > maxMessageRunes+100 ||
				strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("the error is unclassified, long or unprintable: %#v", err)
			}
		})
	})
}

// followChecked is drain, and holds what gets through to the promises of Event.
func followChecked(t *testing.T, c *Client) error {
	var last uint64
	status, err := c.Drain(t.Context(), "p", func(e Event) {
		if e.Seq > maxSeq || e.Gap == (len(e.Data) > 0) || !e.Gap && e.Seq != last+1 {
			t.Errorf("%+v came after number %d", e, last)
		}
		last = e.Seq
	})
	if status.Code < 0 || status.Code > 255 || status.Signal < 0 || status.Signal > 64 {
		t.Errorf("exit = %+v", status)
	}
	return err
}
