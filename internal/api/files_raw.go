package api

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// stallLimit is how long a client may leave a transfer standing. The whole may take any time.
	stallLimit = 2 * time.Minute
	// interruptGrace lets a client that is still sending finish one read. A read that times out would close the
	// connection at once, and the reset could overtake the reply that says why.
	interruptGrace = time.Second
)

// uploadBody is a request's body of any size. It is guest.Interruptible.
type uploadBody struct {
	body       io.Reader
	connection *http.ResponseController
	bytes      int64

	mu sync.Mutex
	// settled says that the read deadline is not to be moved again.
	settled bool
}

func (c *call) uploadBody() (*uploadBody, error) {
	// Each of these would otherwise be stored as something that its sender did not mean.
	switch header := c.r.Header; {
	case header.Get("Content-Encoding") != "" && header.Get("Content-Encoding") != "identity":
		return nil, withStatus(http.StatusUnsupportedMediaType, errs.Field("Content-Encoding", "is not supported: send the plain bytes"))
	case strings.HasPrefix(header.Get("Content-Type"), "multipart/"):
		return nil, withStatus(http.StatusUnsupportedMediaType, errs.Field("Content-Type", "must not be a form: send the plain bytes, as `curl -T` does"))
	case header.Get("Content-Range") != "":
		return nil, errs.Field("Content-Range", "is not supported: send the whole file")
	}
	return &uploadBody{body: c.r.Body, connection: http.NewResponseController(c.w)}, nil
}

func (b *uploadBody) Read(p []byte) (int, error) {
	b.setDeadline(time.Now().Add(stallLimit), false)
	n, err := b.body.Read(p)
	b.bytes += int64(n)
	if errors.Is(err, io.EOF) {
		// A deadline that stayed would also end the request's context.
		b.setDeadline(time.Time{}, true)
	} else if err != nil {
		err = errs.New(errs.Invalid, "the body did not arrive whole: %v", err)
	}
	return n, err
}

func (b *uploadBody) Interrupt() { b.setDeadline(time.Now().Add(interruptGrace), true) }

func (b *uploadBody) setDeadline(deadline time.Time, final bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.settled {
		_ = b.connection.SetReadDeadline(deadline) // a connection that is closed fails its reads anyway
		b.settled = final
	}
}

// limitWrite keeps a client that does not read from holding a write for ever.
func (c *call) limitWrite() (lift func()) {
	connection := http.NewResponseController(c.w)
	_ = connection.SetWriteDeadline(time.Now().Add(stallLimit))
	return func() { _ = connection.SetWriteDeadline(time.Time{}) }
}

// downloadBody is a reply's body of any size.
type downloadBody struct{ call *call }

func (b downloadBody) Write(p []byte) (int, error) {
	defer b.call.limitWrite()()
	n, err := b.call.w.Write(p)
	if err != nil {
		return n, errClientGone
	}
	return n, nil
}

// beginRaw starts a reply that is not JSON. What a guest wrote is never for a browser to show on this origin.
func (c *call) beginRaw(status int, mediaType string) io.Writer {
	c.streamed = true
	c.w.Header().Set("Content-Type", mediaType)
	c.w.Header().Set("Content-Disposition", "attachment")
	c.w.Header().Set("Cache-Control", "no-store")
	c.w.WriteHeader(status)
	return downloadBody{c}
}

// endRaw returns err if no reply has begun. Otherwise a failure breaks the connection off: that alone is an error to
// every client.
func (c *call) endRaw(err error) error {
	if err == nil || !c.streamed {
		return err
	}
	c.Log.Info("a download was cut short", "request", c.requestID, "path", c.r.URL.Path, "error", err)
	panic(http.ErrAbortHandler)
}
