package api

import (
	"io"
	"net/http"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
)

func (c *call) uploadBody() (*front.Upload, error) {
	// Each of these would otherwise be stored as something that its sender did not mean.
	switch header := c.r.Header; {
	case header.Get("Content-Encoding") != "" && header.Get("Content-Encoding") != "identity":
		return nil, withStatus(http.StatusUnsupportedMediaType, errs.Field("Content-Encoding", "is not supported: send the plain bytes"))
	case strings.HasPrefix(header.Get("Content-Type"), "multipart/"):
		return nil, withStatus(http.StatusUnsupportedMediaType, errs.Field("Content-Type", "must not be a form: send the plain bytes, as `curl -T` does"))
	case header.Get("Content-Range") != "":
		return nil, errs.Field("Content-Range", "is not supported: send the whole file")
	}
	return front.NewUpload(c.w, c.r), nil
}

// beginRaw starts a reply that is not JSON.
func (c *call) beginRaw(status int, mediaType string) io.Writer {
	c.streamed = true
	return front.BeginDownload(c.w, status, mediaType)
}

// endRaw returns err if no reply has begun. Otherwise a failure breaks the connection off: that alone is an error to
// every client.
func (c *call) endRaw(err error) error {
	if err == nil || !c.streamed {
		return err
	}
	c.Log.Info("a download was cut short", "request", c.requestID, "error", err)
	panic(http.ErrAbortHandler)
}
