package e2b

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// This is the part of the Connect protocol that the SDKs use: JSON, with no compression.
const (
	unaryMedia, streamMedia = "application/json", "application/connect+json"

	frameHeadBytes = 5
	plainFrame     = 0
	lastFrame      = 2

	// maxKeepAlive is below the time after which most proxies close a quiet stream.
	maxKeepAlive = 50 * time.Second
)

type empty struct{}

type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (c *call) requireMedia(media string) error {
	if !strings.HasPrefix(c.r.Header.Get("Content-Type"), media) || c.encoding() != "" {
		return withStatus(http.StatusUnsupportedMediaType, errs.New(errs.Invalid, "hutch supports this call only as uncompressed %s", media))
	}
	return nil
}

func unary[Request, Reply any](method string, serve func(*call, Request) (Reply, error)) route {
	guarded := withAccess("POST /"+method, func(c *call) error {
		var request Request
		if err := c.requireMedia(unaryMedia); err != nil {
			return err
		} else if err := c.decode(&request); err != nil {
			return err
		}
		reply, err := serve(c, request)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, reply)
	})
	return route{guarded.pattern, func(c *call) error {
		c.isUnary = true
		return guarded.serve(c)
	}}
}

// streaming makes a route whose reply is a stream. serve reads the request's own with readFrame.
func streaming(method string, serve func(*call, io.Reader, *frameWriter) error) route {
	framed := withAccess("POST /"+method, func(c *call) error {
		if err := c.requireMedia(streamMedia); err != nil {
			return err
		}
		out := &frameWriter{call: c}
		out.end(serve(c, front.NewUpload(c.w, c.r), out))
		return nil
	})
	return route{framed.pattern, func(c *call) error {
		err := framed.serve(c)
		if errors.Is(err, errs.Unauthorized) || errors.Is(err, errs.RateLimited) {
			(&frameWriter{call: c}).end(err)
			return nil
		}
		return err
	}}
}

// serverStream is streaming for a request of one message.
func serverStream[Request any](method string, serve func(*call, Request, *frameWriter) error) route {
	return streaming(method, func(c *call, in io.Reader, out *frameWriter) error {
		var request Request
		if err := readFrame(in, &request); errors.Is(err, io.EOF) {
			return errs.New(errs.Invalid, "the request has no message")
		} else if err != nil {
			return err
		}
		// Only once the body has ended does the server notice a client that leaves.
		if err := readFrame(in, &empty{}); !errors.Is(err, io.EOF) {
			return errs.New(errs.Invalid, "the request has more than its one message")
		}
		return serve(c, request, out)
	})
}

// readFrame returns io.EOF only between frames.
func readFrame(in io.Reader, message any) error {
	var head [frameHeadBytes]byte
	cutShort := errs.New(errs.Invalid, "a message did not arrive whole")
	if _, err := io.ReadFull(in, head[:]); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return cutShort
	}
	size := int64(binary.BigEndian.Uint32(head[1:]))
	if head[0] != plainFrame {
		return errs.New(errs.Invalid, "hutch supports only uncompressed messages")
	} else if size > maxBodyBytes {
		return errs.New(errs.TooLarge, "a message is larger than the limit of %d MiB", maxBodyBytes>>20)
	}
	text, err := io.ReadAll(io.LimitReader(in, size))
	if err != nil || int64(len(text)) < size {
		return cutShort
	}
	return decodeJSON(text, message)
}

func appendFrame(to []byte, flags byte, message any) []byte {
	text, _ := json.Marshal(message) // plain data
	return append(binary.BigEndian.AppendUint32(append(to, flags), uint32(len(text))), text...)
}

// frameWriter writes a stream's messages.
type frameWriter struct {
	call  *call
	added []byte

	mu       sync.Mutex
	ended    bool
	timer    *time.Timer
	interval time.Duration
}

// add leaves a message for the next send, unless many wait.
func (out *frameWriter) add(message any) error {
	if len(out.added) >= wire.BatchBytes {
		return out.send(message)
	}
	out.added = appendFrame(out.added, plainFrame, message)
	return nil
}

func (out *frameWriter) send(message any) error {
	frames := appendFrame(out.added, plainFrame, message)
	out.added = frames[:0]
	return out.write(frames, false)
}

// keepAlive sends a message whenever the stream has been quiet for as long as the client allows.
func (out *frameWriter) keepAlive(message any) {
	out.mu.Lock()
	defer out.mu.Unlock()
	out.interval = maxKeepAlive
	if asked, err := strconv.ParseUint(out.call.r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && asked > 0 {
		out.interval = min(time.Duration(asked)*time.Second, maxKeepAlive)
	}
	out.timer = time.AfterFunc(out.interval, func() { _ = out.write(appendFrame(nil, plainFrame, message), false) }) // the next send fails too
}

func (out *frameWriter) end(err error) {
	var last struct {
		Error *rpcError `json:"error,omitempty"`
	}
	if errors.Is(err, errTimedOut) {
		last.Error = &rpcError{"deadline_exceeded", err.Error()}
	} else if err != nil {
		w, message := out.call.explain(err)
		last.Error = &rpcError{w.code, message}
	}
	_ = out.write(appendFrame(out.added, lastFrame, last), true) // there is nobody left to tell
}

func (out *frameWriter) write(frames []byte, last bool) error {
	out.mu.Lock()
	defer out.mu.Unlock()
	c := out.call
	if out.ended {
		return front.ErrClientGone
	} else if !c.begun {
		c.begun = true
		c.w.Header().Set("Content-Type", streamMedia)
		c.w.Header().Set("X-Accel-Buffering", "no") // for nginx
	}
	if out.ended = last; out.timer != nil && last {
		out.timer.Stop()
	} else if out.timer != nil {
		out.timer.Reset(out.interval)
	}
	// No deadline: a client may leave a background command's stream unread for as long as it likes.
	if _, err := c.w.Write(frames); err != nil || http.NewResponseController(c.w).Flush() != nil {
		return front.ErrClientGone
	}
	return nil
}
