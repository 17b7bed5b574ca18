package front

import (
	"cmp"
	"errors"
	"io"
	"net/http"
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

// ErrClientGone is a write that failed.
var ErrClientGone = errs.New(errs.Unavailable, "the client has stopped reading")

// Upload is a request's body of any size. It is guest.Interruptible.
type Upload struct {
	// Bytes have been read so far.
	Bytes int64

	body       io.Reader
	connection *http.ResponseController

	mu sync.Mutex
	// settled says that the read deadline is not to be moved again.
	settled bool
}

// NewUpload takes a request's body over.
func NewUpload(w http.ResponseWriter, r *http.Request) *Upload {
	return &Upload{body: r.Body, connection: http.NewResponseController(w)}
}

func (b *Upload) Read(p []byte) (int, error) {
	b.setDeadline(time.Now().Add(stallLimit), false)
	n, err := b.body.Read(p)
	b.Bytes += int64(n)
	if errors.Is(err, io.EOF) {
		// A deadline that stayed would also end the request's context.
		b.setDeadline(time.Time{}, true)
	} else if err != nil {
		err = errs.New(errs.Invalid, "the body did not arrive whole: %v", err)
	}
	return n, err
}

// Interrupt makes a Read that waits fail soon.
func (b *Upload) Interrupt() { b.setDeadline(time.Now().Add(interruptGrace), true) }

func (b *Upload) setDeadline(deadline time.Time, final bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.settled {
		_ = b.connection.SetReadDeadline(deadline) // a connection that is closed fails its reads anyway
		b.settled = final
	}
}

// LimitWrite keeps a client that does not read from holding a write for ever.
func LimitWrite(w http.ResponseWriter) (lift func()) {
	connection := http.NewResponseController(w)
	_ = connection.SetWriteDeadline(time.Now().Add(stallLimit))
	return func() { _ = connection.SetWriteDeadline(time.Time{}) }
}

// Download is a reply's body of any size.
type Download struct{ To http.ResponseWriter }

func (d Download) Write(p []byte) (int, error) {
	defer LimitWrite(d.To)()
	n, err := d.To.Write(p)
	if err != nil {
		return n, ErrClientGone
	}
	return n, nil
}

// BeginDownload starts a reply of a guest's bytes, which are never for a browser to show on this origin.
func BeginDownload(w http.ResponseWriter, status int, mediaType string) Download {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Content-Disposition", cmp.Or(w.Header().Get("Content-Disposition"), "attachment"))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	return Download{w}
}
