package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	maxEventBytes = 4 << 20
	// silenceLimit is several of the server's keep-alives.
	silenceLimit = time.Minute
)

var errSilent = errors.New("the stream went silent")

// Follow passes each event to handle, up to the command's exit or handle's first error. The command is held back while
// handle is busy. Each piece of output comes once, also across broken connections and calls of Follow.
func (c *Command) Follow(ctx context.Context, handle func(apiv1.Event) error) (apiv1.Exit, error) {
	return c.follow(ctx, c.readEvents, handle)
}

// connection reads one connection's events, until yield returns false or there is an error.
type connection func(ctx context.Context, yield func(apiv1.Event) bool) error

func (c *Command) follow(ctx context.Context, connect connection, handle func(apiv1.Event) error) (apiv1.Exit, error) {
	var retries backoff
	for attached := false; ; {
		var exit *apiv1.Exit
		var handleErr, reported error
		err := connect(ctx, func(event apiv1.Event) bool {
			if reported = errorIn(event); reported != nil {
				return false
			}
			c.note(&event)
			retries, attached, exit = backoff{}, true, event.Exit
			handleErr = handle(event)
			return handleErr == nil && exit == nil
		})
		switch err = cmp.Or(reported, err); {
		case handleErr != nil:
			return apiv1.Exit{}, handleErr
		case exit != nil:
			return *exit, nil
		case expired(err):
			if err := c.renew(ctx); err != nil {
				return apiv1.Exit{}, err
			}
		case attached && Asleep(err) && sleep(ctx, maxRetryWait): // as a stream that had not broken would wait
			retries = backoff{}
		case !retries.again(ctx, err):
			return apiv1.Exit{}, cmp.Or(context.Cause(ctx), err)
		}
	}
}

// Asleep reports whether a call was refused because its sandbox is paused or suspended.
func Asleep(err error) bool {
	refusal, refused := errors.AsType[*apiv1.Error](err)
	return refused && slices.Contains([]apiv1.SandboxState{apiv1.StatePaused, apiv1.StateSuspended}, apiv1.SandboxState(refusal.Detail("state")))
}

func errorIn(event apiv1.Event) error {
	if event.Type != apiv1.EventError || event.StreamError == nil {
		return nil
	}
	return &apiv1.Error{Code: apiv1.ErrorCode(event.Code), Message: event.Message, Retryable: event.Retryable, Details: event.Details}
}

// note keeps what the next connection needs, and adds what earlier ones saw to the exit.
func (c *Command) note(event *apiv1.Event) {
	c.truncated = c.truncated || event.Type == apiv1.EventResync
	if event.Seq != nil && (event.Data != nil || event.Type == apiv1.EventResync) {
		c.lastSeq = *event.Seq
	}
	if event.Type != apiv1.EventExited {
		event.Exit = nil
	} else if event.Exit != nil {
		event.OutputTruncated = event.OutputTruncated || c.truncated
	}
}

func (c *Command) readEvents(ctx context.Context, yield func(apiv1.Event) bool) error {
	if c.attach.EventsURL == nil {
		return errors.New("a command with a terminal is followed with Interact")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	out, err := http.NewRequestWithContext(ctx, http.MethodGet, c.client.resolve(*c.attach.EventsURL), nil)
	if err != nil {
		return err
	}
	if c.lastSeq != 0 {
		out.Header.Set("Last-Event-ID", strconv.FormatUint(c.lastSeq, 10))
	}
	in, err := c.client.send(out, c.attach.Token)
	if err != nil {
		return err
	}
	defer in.Body.Close()
	for events := newEventReader(impatientReader{in.Body, func() { cancel(errSilent) }}); ; {
		id, event, err := events.next()
		if seq, notNumbered := strconv.ParseUint(id, 10, 64); notNumbered == nil {
			event.Seq = &seq
		}
		if err != nil || !yield(event) {
			return err
		}
	}
}

// impatientReader gives up on a connection that died without a word.
type impatientReader struct {
	io.Reader
	giveUp func()
}

func (r impatientReader) Read(p []byte) (int, error) {
	defer time.AfterFunc(silenceLimit, r.giveUp).Stop()
	return r.Reader.Read(p)
}

// eventReader reads server-sent events whose data is one line of JSON.
type eventReader struct{ lines *bufio.Scanner }

func newEventReader(r io.Reader) eventReader {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxEventBytes)
	return eventReader{lines}
}

// next never returns an event that was cut short, since only a blank line ends one.
func (r eventReader) next() (id string, event apiv1.Event, err error) {
	var data []byte
	for r.lines.Scan() {
		field, value, _ := bytes.Cut(r.lines.Bytes(), []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); {
		case string(field) == "id":
			id = string(value)
		case string(field) == "data":
			data = append(data[:0], value...)
		case len(r.lines.Bytes()) == 0 && data != nil:
			if err := json.Unmarshal(data, &event); err != nil {
				return "", apiv1.Event{}, fmt.Errorf("the stream has an event that cannot be read: %w", err)
			}
			return id, event, nil
		}
	}
	if err := r.lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return "", event, fmt.Errorf("the stream has an event of over %d bytes", maxEventBytes)
	}
	return "", event, brokenError{fmt.Errorf("the stream ended before the command did: %w", cmp.Or(r.lines.Err(), io.EOF))}
}
