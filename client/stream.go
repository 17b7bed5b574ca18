package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Follow passes each event to handle, up to the command's exit or handle's first error. The command is held back while
// handle is busy. Each piece of output comes once, also across broken connections and calls of Follow.
func (c *Command) Follow(ctx context.Context, handle func(apiv1.Event) error) (apiv1.Exit, error) {
	return c.follow(ctx, c.readEvents, func(event apiv1.Event) error {
		event.Data = bytes.Clone(event.Data)
		return handle(event)
	})
}

// connection reads one connection's events, until yield returns false or there is an error. An event's Data is only lent.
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

func (c *Command) readEvents(ctx context.Context, yield func(apiv1.Event) bool) (err error) {
	stream, byCreation := c.opened, c.opened != nil
	if c.opened = nil; !byCreation {
		if stream, err = c.openEvents(ctx); err != nil {
			return err
		}
	}
	defer stream.close()
	defer context.AfterFunc(ctx, stream.close)()
	for {
		event, err := stream.next()
		switch {
		case err != nil:
			return err
		case byCreation && hasReason(errorIn(event), apiv1.ReasonTokenRotated):
			// The session's own token outlasts a rotation of the one that made it.
			return brokenError{errorIn(event)}
		case yield(event):
		case event.Type == apiv1.EventExited:
			stream.finish()
			return nil
		default:
			return nil
		}
	}
}

func (c *Command) openEvents(ctx context.Context) (*eventStream, error) {
	if c.attach.EventsURL == nil {
		return nil, errors.New("a command with a terminal is followed with Interact")
	}
	out, err := http.NewRequestWithContext(ctx, http.MethodGet, c.client.resolve(*c.attach.EventsURL), nil)
	if err != nil {
		return nil, err
	}
	out.Header.Set("Accept", acceptEvents)
	if c.lastSeq != 0 {
		out.Header.Set("Last-Event-ID", strconv.FormatUint(c.lastSeq, 10))
	}
	in, err := c.client.send(out, c.attach.Token) //nolint:bodyclose // the stream does
	if err != nil {
		return nil, err
	}
	return newEventStream(in), nil
}
