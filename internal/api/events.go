package api

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// SPACE's events name the node that serves them, and count its changes. Here there is one.
const (
	nodeID          = "local"
	routeGeneration = 1
)

func streamEvents(c *call) error {
	for _, key := range []string{"token", "access_token", "data_plane_token"} {
		if c.r.URL.Query().Has(key) {
			return errs.Field(key, "a token in a URL ends up in logs: send `Authorization: Bearer TOKEN`")
		}
	}
	command, err := c.Control.AuthorizeStream(c.ctx, c.parameters["session_id"], c.bearer())
	if err != nil {
		return err
	}
	return c.stream(http.StatusOK, command)
}

// stream returns an error only if it has sent nothing. Later ones are events.
func (c *call) stream(status int, command store.Command, opening ...apiv1.Event) error {
	afterSeq, err := strconv.ParseUint(cmp.Or(c.r.Header.Get("Last-Event-ID"), "0"), 10, 63)
	if err != nil {
		return errs.Field("Last-Event-ID", "must be the id of an event")
	}
	stream, err := c.Control.OpenStream(c.ctx, command, afterSeq)
	if err != nil {
		return err
	}
	defer stream.Close()
	c.streamed = true
	out := openEventWriter(c.w, status)
	defer out.close()
	out.send(append(opening,
		apiv1.Event{Type: apiv1.EventAttached, SessionID: command.ID, RouteGeneration: routeGeneration, CurrentNodeID: nodeID},
		apiv1.Event{Type: apiv1.EventStarted, ProcessID: command.ID, PID: orNull(stream.PID)},
	)...)
	for {
		event, err := stream.Next()
		if err != nil {
			shown, w := c.explain(err)
			out.send(
				apiv1.Event{Type: apiv1.EventError, StreamError: streamError(shown, w.eventCode)},
				apiv1.Event{Type: apiv1.EventClosed, Reason: "error"})
			return nil
		}
		if !out.relay(command.ID, event) {
			return nil
		}
	}
}

// relay reports whether the stream goes on.
func (w *eventWriter) relay(commandID string, e control.Event) bool {
	switch e.Kind {
	case control.EventStdout:
		return w.sendNumbered(e.Seq, apiv1.Event{Type: apiv1.EventStdout, Seq: e.Seq, Data: e.Data})
	case control.EventStderr:
		return w.sendNumbered(e.Seq, apiv1.Event{Type: apiv1.EventStderr, Seq: e.Seq, Data: e.Data})
	case control.EventGap:
		return w.sendNumbered(e.Seq, apiv1.Event{Type: apiv1.EventResync, Reason: "cursor_out_of_window"})
	case control.EventReconnecting:
		return w.send(apiv1.Event{Type: apiv1.EventReconnecting, RouteGeneration: routeGeneration, Reason: "worker_unavailable"})
	case control.EventReconnected:
		return w.send(apiv1.Event{Type: apiv1.EventReconnected, RouteGeneration: routeGeneration, CurrentNodeID: nodeID})
	default:
		w.send(
			apiv1.Event{Type: apiv1.EventExited, ProcessID: commandID, Exit: new(presentExit(e.Exit, e.Truncated))},
			apiv1.Event{Type: apiv1.EventClosed, Reason: "backend_closed"})
		return false
	}
}
