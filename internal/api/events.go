package api

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/packed"
)

// SPACE's events name the node that serves them, and count its changes. Here there is one.
const (
	nodeID          = "local"
	routeGeneration = 1
)

func streamEvents(c *call) error {
	command, err := c.session(c.bearer())
	if err != nil {
		return err
	}
	afterSeq, err := c.lastEventID()
	if err != nil {
		return err
	}
	stream, err := c.Control.OpenStream(c.ctx, command, afterSeq, false)
	if err == nil {
		c.sendStream(http.StatusOK, stream, command.ID)
	}
	return err
}

func (c *call) accepts(mediaType string) bool {
	return strings.Contains(c.r.Header.Get("Accept"), mediaType)
}

// sendStream answers with a stream, and closes that. Its errors are events.
func (c *call) sendStream(status int, stream *control.Stream, id string, opening ...apiv1.Event) {
	defer stream.Close()
	c.streamed = true
	form := serverSent
	if c.accepts(packed.MediaType) {
		form = binaryRecords
	}
	out := openStreamWriter(c.w, status, form)
	defer out.close()
	c.relay(stream, id, opening, func(events ...apiv1.Event) bool {
		out.add(events...)
		return stream.Ready() && events[0].Data != nil && out.hasRoom() || out.flush()
	})
}

func (c *call) lastEventID() (uint64, error) {
	id, err := strconv.ParseUint(cmp.Or(c.r.Header.Get("Last-Event-ID"), "0"), 10, 63)
	if err != nil {
		return 0, errs.Field("Last-Event-ID", "must be the id of an event")
	}
	return id, nil
}

// relay passes a stream's events to send, which reports whether the client is still there, up to the last.
func (c *call) relay(stream *control.Stream, id string, opening []apiv1.Event, send func(...apiv1.Event) bool) {
	events := slices.Concat(opening, []apiv1.Event{
		{Type: apiv1.EventAttached, SessionID: id, RouteGeneration: routeGeneration, CurrentNodeID: nodeID},
		{Type: apiv1.EventStarted, ProcessID: id, PID: orNull(stream.PID)},
	})
	for send(events...) && events[len(events)-1].Type != apiv1.EventClosed {
		if event, err := stream.Next(); err != nil {
			events = c.failureEvents(err)
		} else {
			events = presentEvent(id, event)
		}
	}
}

func (c *call) failureEvents(err error) []apiv1.Event {
	shown, w := c.explain(err)
	if exact, ok := errors.AsType[eventCodeError](err); ok {
		w.eventCode = exact.code
	}
	return []apiv1.Event{{Type: apiv1.EventError, StreamError: streamError(shown, w.eventCode)}, {Type: apiv1.EventClosed, Reason: "error"}}
}

func presentEvent(id string, e control.Event) []apiv1.Event {
	switch e.Kind {
	case control.EventStdout:
		return []apiv1.Event{{Type: apiv1.EventStdout, Seq: &e.Seq, Data: e.Data}}
	case control.EventStderr:
		return []apiv1.Event{{Type: apiv1.EventStderr, Seq: &e.Seq, Data: e.Data}}
	case control.EventGap:
		return []apiv1.Event{{Type: apiv1.EventResync, Seq: &e.Seq, Reason: "cursor_out_of_window"}}
	case control.EventReconnecting:
		return []apiv1.Event{{Type: apiv1.EventReconnecting, RouteGeneration: routeGeneration, Reason: "worker_unavailable"}}
	case control.EventReconnected:
		return []apiv1.Event{{Type: apiv1.EventReconnected, RouteGeneration: routeGeneration, CurrentNodeID: nodeID}}
	default:
		exit := presentExit(e.Exit, e.Truncated)
		exit.EgressReport = e.Egress.Present()
		return []apiv1.Event{
			{Type: apiv1.EventExited, ProcessID: id, Exit: &exit},
			{Type: apiv1.EventClosed, Reason: "backend_closed"},
		}
	}
}
