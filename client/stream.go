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
	var retries backoff
	for {
		var exit *apiv1.Exit
		var handleErr error
		err := c.followOnce(ctx, func(event apiv1.Event) bool {
			retries, exit = backoff{}, event.Exit
			handleErr = handle(event)
			return handleErr == nil && exit == nil
		})
		refusal, refused := errors.AsType[*apiv1.Error](err)
		switch {
		case handleErr != nil:
			return apiv1.Exit{}, handleErr
		case exit != nil:
			return *exit, nil
		case refused && refusal.Detail("reason") == apiv1.ReasonTokenExpired:
			if err := c.getToken(ctx); err != nil {
				return apiv1.Exit{}, err
			}
		case !retries.again(ctx, err):
			return apiv1.Exit{}, cmp.Or(context.Cause(ctx), err)
		}
	}
}

// followOnce reads one connection, until yield returns false or there is an error.
func (c *Command) followOnce(ctx context.Context, yield func(apiv1.Event) bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	body, err := c.open(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	events := newEventReader(impatientReader{body, func() { cancel(errSilent) }})
	for {
		id, event, err := events.next()
		if err != nil {
			return err
		} else if event.Type == apiv1.EventError && event.StreamError != nil {
			return &apiv1.Error{Code: apiv1.ErrorCode(event.Code), Message: event.Message, Retryable: event.Retryable, Details: event.Details}
		}
		c.lastEventID = cmp.Or(id, c.lastEventID)
		// The server speaks only of this connection.
		c.truncated = c.truncated || event.Type == apiv1.EventResync
		if event.Type != apiv1.EventExited {
			event.Exit = nil
		} else if event.Exit != nil {
			event.OutputTruncated = event.OutputTruncated || c.truncated
		}
		if !yield(event) {
			return nil
		}
	}
}

func (c *Command) open(ctx context.Context) (io.ReadCloser, error) {
	address := c.attach.EventsURL
	if len(address) > 0 && address[0] == '/' {
		address = c.client.base.String() + address
	}
	out, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if c.lastEventID != "" {
		out.Header.Set("Last-Event-ID", c.lastEventID)
	}
	in, err := c.client.send(out, c.attach.Token)
	if err != nil {
		return nil, err
	}
	return in.Body, nil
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
