// Package uplink is the protocol between a node and a replica: one connection, which the node dials, with calls in both directions.
//
// A call is a stream of wire frames: a request, any data, and a reply that says how it ended. Neighbouring releases must work
// together, so a release may only add calls and fields, and must do without those that the one before it lacks.
package uplink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// A node has a call open for each sandbox whose channel it lends.
	maxCallsOnNode, maxCallsOnReplica = 1 << 16, 1024
	maxWindowBytes                    = 4 << 20
	requestTimeout                    = 30 * time.Second
)

var (
	// ErrBroken leaves the outcome of a call unknown.
	ErrBroken = errs.New(errs.Unavailable, "the connection with the node broke: try again").With("reason", apiv1.ReasonNodeUnreachable)
	// ErrNotAdmitted means that the node has done nothing, or has stopped midway, and may be asked again once it is admitted.
	ErrNotAdmitted = errs.New(errs.Unavailable, "the node is not taking calls: try again").With("reason", apiv1.ReasonNodeUnreachable)
)

// sentinels are the errors that keep their identity on their way.
var sentinels = map[string]error{
	"not_admitted": ErrNotAdmitted, "not_resident": node.ErrNotResident, "disconnected": guest.ErrDisconnected, "removed": ErrRemoved,
}

type request struct {
	Call string          `json:"call"`
	Body json.RawMessage `json:"body"`
}

type reply struct {
	Sentinel string      `json:"sentinel,omitempty"`
	Failure  *errs.Error `json:"failure,omitempty"`
}

func replyFor(err error) (r reply) {
	if err == nil {
		return r
	}
	for _, name := range slices.Sorted(maps.Keys(sentinels)) {
		if errors.Is(err, sentinels[name]) {
			r.Sentinel = name
		}
	}
	r.Failure = errs.From(err)
	return r
}

func (r reply) err() error {
	sentinel := sentinels[r.Sentinel]
	if r.Failure == nil {
		return sentinel
	} else if !slices.Contains(errs.Classes, r.Failure.Class) {
		r.Failure.Class = errs.Internal // no door has a status for it
	}
	if sentinel == nil {
		return r.Failure
	}
	return marked{r.Failure, sentinel}
}

// marked is a failure that is also a sentinel.
type marked struct{ failure, sentinel error }

func (m marked) Error() string   { return m.failure.Error() }
func (m marked) Unwrap() []error { return []error{m.failure, m.sentinel} }

// Session is safe for concurrent use.
type Session struct{ mux *yamux.Session }

func config(maxIncoming uint32) *yamux.Config {
	c := yamux.DefaultConfig()
	c.MaxIncomingStreams, c.AcceptBacklog, c.MaxStreamWindowSize = maxIncoming, maxCallsOnReplica, maxWindowBytes
	// Beats find a dead connection.
	c.EnableKeepAlive, c.ConnectionWriteTimeout, c.LogOutput = false, time.Hour, io.Discard
	return c
}

// OfNode starts the node's end. It takes ownership of conn.
func OfNode(conn net.Conn) (*Session, error) {
	mux, err := yamux.Client(conn, config(maxCallsOnNode), nil)
	return &Session{mux}, err
}

// OfReplica starts the other.
func OfReplica(conn net.Conn) (*Session, error) {
	mux, err := yamux.Server(conn, config(maxCallsOnReplica), nil)
	return &Session{mux}, err
}

// Close ends all calls with ErrBroken.
func (s *Session) Close() { _ = s.mux.Close() }

// Done is closed once the session is.
func (s *Session) Done() <-chan struct{} { return s.mux.CloseChan() }

// Handlers are those of one end, by the names of their calls.
type Handlers map[string]func(ctx context.Context, body json.RawMessage, stream *wire.Stream)

// Serve answers calls until the session or ctx ends, and then waits for their handlers.
func (s *Session) Serve(ctx context.Context, handlers Handlers) {
	var handling sync.WaitGroup
	defer handling.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(ErrBroken)
	defer context.AfterFunc(ctx, s.Close)()
	for {
		stream, err := s.mux.AcceptStream()
		if err != nil {
			return
		}
		handling.Go(func() {
			defer stream.Reset() //nolint:errcheck // it may have ended
			var r request
			_ = stream.SetReadDeadline(time.Now().Add(requestTimeout))
			if wire.ReadMessage(stream, wire.KindRequest, &r) != nil {
				return
			}
			_ = stream.SetReadDeadline(time.Time{})
			if handle := handlers[r.Call]; handle != nil {
				handle(ctx, r.Body, stream)
			} else {
				answer(ctx, stream, func(context.Context) error {
					return errs.New(errs.Precondition, "the other end does not know the call %.64q: upgrade it", r.Call).With("reason", "unknown_call")
				})
			}
		})
	}
}

// answer gives work a context that ends when the caller hangs up.
func answer(ctx context.Context, stream *wire.Stream, work func(context.Context) error) {
	ctx, hangUp := context.WithCancelCause(ctx)
	go func() {
		_, _ = stream.Read(make([]byte, 1))
		hangUp(ErrBroken)
	}()
	conclude(ctx, stream, work(ctx))
}

// conclude replies, and returns once the caller has hung up, since a reset would take the reply with it.
func conclude(ctx context.Context, stream *wire.Stream, err error) {
	if ctx.Err() != nil {
		return // the caller gets ErrBroken, and not what work made of being cut short
	} else if wire.WriteMessage(stream, wire.KindReply, replyFor(err)) == nil {
		select {
		case <-ctx.Done():
		case <-time.After(time.Hour): // a slow reader may have a window of data ahead of it
		}
	}
}

// begin sends a request. The stream ends with ctx, or at end.
func (s *Session) begin(ctx context.Context, call string, body any) (_ *wire.Stream, end func(), _ error) {
	encoded, err := json.Marshal(body)
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, nil, err
	}
	stream, err := s.mux.OpenStream(ctx)
	if err != nil {
		return nil, nil, broken(ctx, err)
	}
	unwatch := context.AfterFunc(ctx, func() {
		_ = stream.SetDeadline(time.Now()) // a reset frees no write that waits for a stalled connection, and waits for that itself
		_ = stream.Reset()
	})
	end = func() {
		if unwatch() {
			_ = stream.Reset()
		}
	}
	if err := wire.WriteMessage(stream, wire.KindRequest, request{call, encoded}); errors.Is(err, errs.TooLarge) {
		end()
		return nil, nil, err
	} else if err != nil {
		end()
		return nil, nil, broken(ctx, err)
	}
	return stream, end, nil
}

func broken(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w (%s)", ErrBroken, cause.Error())
}
