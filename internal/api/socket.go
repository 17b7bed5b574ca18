package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	maxFrameBytes = 1 << 20
	// maxQueuedFrames wait for a command that does not read. A client that sends more is not read from, signals included.
	maxQueuedFrames = 16

	attachTimeout  = 10 * time.Second
	maxUnattached  = 256
	maxAttachBytes = 4096
)

// unattached counts the sockets that have not shown a token yet.
var unattached atomic.Int32

// socket is a command's WebSocket.
type socket struct {
	*call
	conn   *websocket.Conn
	stream *control.Stream
	quiet  *time.Timer
	input  inputQueue
	// binary says that the client has asked for data in binary messages.
	binary bool
	output []byte // the last such message
}

func attachSocket(c *call) error {
	token, protocols := tokenInRequest(c)
	var session store.Command
	var err error
	if token != "" {
		session, err = c.session(token)
	} else {
		_, err = c.Control.AttendSession(c.ctx, c.parameters["session_id"])
	}
	if err != nil {
		return err
	}
	conn, err := c.acceptSocket(protocols)
	if conn == nil {
		return err
	}
	defer conn.CloseNow() //nolint:errcheck // it has been closed in good order, or cannot be
	ctx, hangUp := context.WithCancel(c.ctx)
	defer hangUp()
	c.ctx = ctx
	s := &socket{call: c, conn: conn}
	s.quiet = time.AfterFunc(keepAliveInterval, s.keepAlive)
	defer s.quiet.Stop()
	var attach apiv1.Frame
	if token == "" {
		session, attach, err = s.awaitAttach()
	} else {
		attach.LastEventID, err = c.lastEventID()
	}
	if err == nil {
		err = s.serve(session, attach, hangUp)
	}
	if err != nil {
		s.send(c.failureEvents(err)...)
	}
	_ = conn.Close(websocket.StatusNormalClosure, "")
	return nil
}

// tokenInRequest also looks among the subprotocols, which is the one header that a browser lets a page set.
func tokenInRequest(c *call) (token string, protocols []string) {
	token = c.bearer()
	for protocol := range strings.SplitSeq(strings.Join(c.r.Header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		protocol = strings.TrimSpace(protocol)
		if at := strings.Index(protocol, "dpt_"); at >= 0 {
			token = cmp.Or(token, protocol[at:])
		}
		protocols = append(protocols, protocol)
	}
	return token, protocols
}

// acceptSocket returns neither a connection nor an error if the library has answered.
func (c *call) acceptSocket(protocols []string) (*websocket.Conn, error) {
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), "websocket") {
		return nil, errs.New(errs.Invalid, "this route is a WebSocket")
	}
	// Any origin may connect, since it takes a token and no cookie.
	conn, _ := websocket.Accept(c.w, c.r, &websocket.AcceptOptions{Subprotocols: protocols, InsecureSkipVerify: true})
	return conn, nil
}

func (s *socket) awaitAttach() (session store.Command, attach apiv1.Frame, err error) {
	defer unattached.Add(-1)
	if unattached.Add(1) > maxUnattached {
		return session, attach, withEventCode("too_many_unauthenticated_sockets", errs.New(errs.Unavailable, "too many sockets have shown no token yet"))
	}
	// The library would close the connection at a read's deadline, before the client could be told why.
	late := time.AfterFunc(attachTimeout, func() {
		s.send(s.failureEvents(withEventCode("attach_deadline_exceeded", errs.New(errs.Invalid, "no attach frame came within %s", attachTimeout)))...)
		_ = s.conn.CloseNow()
	})
	defer late.Stop()
	s.conn.SetReadLimit(maxAttachBytes)
	if attach, err = s.read(); err != nil {
		return session, attach, err
	} else if attach.Type != apiv1.FrameAttach {
		return session, attach, withEventCode("attach_required", errs.New(errs.Invalid, "the first frame must be attach, with the token"))
	}
	if session, err = s.session(attach.Token); errors.Is(err, errs.Unauthorized) {
		err = withEventCode("invalid_token", err)
	}
	return session, attach, err
}

func (s *socket) read() (frame apiv1.Frame, err error) {
	kind, message, err := s.conn.Reader(s.ctx)
	if err == nil && kind == websocket.MessageBinary && s.binary {
		return readInputRecord(message)
	}
	var text []byte
	if err == nil {
		text, err = io.ReadAll(message)
	}
	if err != nil {
		return frame, connectionEnded(err)
	} else if kind != websocket.MessageText {
		return frame, withEventCode("binary_client_frames_not_supported", errs.New(errs.Invalid, "frames must be text"))
	}
	err = decodeJSON(text, &frame)
	return frame, err
}

func connectionEnded(cause error) error {
	return errs.New(errs.Unavailable, "the connection has ended: %w", cause)
}

// send reports whether the client is still there.
func (s *socket) send(events ...apiv1.Event) bool {
	for _, event := range events {
		if s.write(event) != nil {
			return false
		}
	}
	s.quiet.Reset(keepAliveInterval)
	return true
}

func (s *socket) write(event apiv1.Event) error {
	if record, isOutput := outputRecord(event); isOutput && s.binary {
		s.output = record.Append(s.output[:0])
		return s.conn.Write(s.ctx, websocket.MessageBinary, s.output)
	}
	event.Binary = event.Type == apiv1.EventAttached && s.binary
	text, _ := json.Marshal(event) // plain data
	return s.conn.Write(s.ctx, websocket.MessageText, text)
}

// keepAlive is for proxies. It needs no answer, which a client that is behind would give late.
func (s *socket) keepAlive() {
	ctx, cancel := context.WithTimeout(s.ctx, keepAliveInterval)
	defer cancel()
	if _ = s.conn.Ping(ctx); s.ctx.Err() == nil {
		s.quiet.Reset(keepAliveInterval)
	}
}

// serve returns an error only if it has sent nothing.
func (s *socket) serve(session store.Command, attach apiv1.Frame, hangUp func()) (err error) {
	if s.stream, err = s.Control.OpenStream(s.ctx, session, attach.LastEventID, true); err != nil {
		return err
	}
	s.conn.SetReadLimit(maxFrameBytes)
	s.binary = attach.Binary
	s.input = inputQueue{frames: make(chan apiv1.Frame, maxQueuedFrames), writer: attach.Writer}
	var helpers sync.WaitGroup
	begin := sync.OnceFunc(func() {
		helpers.Go(s.deliverInput)
		helpers.Go(func() {
			defer hangUp()
			s.readFrames()
		})
	})
	s.relay(s.stream, session.ID, nil, func(events ...apiv1.Event) bool {
		if events[0].Type == apiv1.EventExited {
			s.input.settle()
		}
		defer begin() // only now, so that no acknowledgement comes before the opening events
		return s.send(events...)
	})
	s.stream.Close()
	_ = s.conn.Close(websocket.StatusNormalClosure, "")
	hangUp()
	helpers.Wait()
	return nil
}
