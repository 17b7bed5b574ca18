package gateway

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/hutch-sandbox/hutch/internal/mask"
)

const (
	// conversationLeakBytes of a secret may show, if a read ends just there. Holding them back would stall a conversation
	// each time that a message ends as a secret begins.
	conversationLeakBytes = 3
	maxZstdWindowBytes    = 8 << 20 // RFC 9659
)

// conceal masks an answer's headers, body and trailers. If it fails, it has closed the body.
func conceal(response *http.Response, hidden *mask.Mask) error {
	concealHeader(response.Header, hidden)
	if conn, ok := response.Body.(conversation); ok && response.StatusCode == http.StatusSwitchingProtocols {
		response.Body = concealedConversation{conn, hidden.Reader(conn, conversationLeakBytes)}
		return nil
	}
	plain, err := decode(response)
	if err != nil {
		return errors.Join(err, response.Body.Close())
	}
	leakBytes := 0
	if strings.HasPrefix(response.Header.Get("Content-Type"), "application/grpc") {
		leakBytes = conversationLeakBytes
	}
	body := response.Body
	response.Body = concealedBody{hidden.Reader(plain, leakBytes), func() error {
		defer concealHeader(response.Trailer, hidden) // which ReverseProxy reads after this
		_ = plain.Close()                             // its fault has been read
		return body.Close()
	}}
	return nil
}

type concealedConversation struct {
	conversation
	masked io.Reader
}

func (c concealedConversation) Read(p []byte) (int, error) { return c.masked.Read(p) }

type concealedBody struct {
	io.Reader
	close func() error
}

func (b concealedBody) Close() error { return b.close() }

func concealHeader(header http.Header, hidden *mask.Mask) {
	for name, values := range header {
		for i := range values {
			values[i] = hidden.String(values[i])
		}
		if hidden.Within(name) {
			delete(header, name)
		}
	}
}

// decode is for an upstream that compresses although it was asked not to.
func decode(response *http.Response) (io.ReadCloser, error) {
	coding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ","))
	empty := response.ContentLength == 0 || response.Request.Method == http.MethodHead || response.StatusCode == http.StatusNotModified
	if coding == "" || coding == "identity" || empty {
		return io.NopCloser(response.Body), nil
	}
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	response.ContentLength, response.Uncompressed = -1, true
	switch coding {
	case "gzip", "x-gzip":
		return gzip.NewReader(response.Body)
	case "deflate":
		return zlib.NewReader(response.Body)
	case "zstd":
		decoder, err := zstd.NewReader(response.Body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return nil, errors.New("its answer is compressed in a way that would hide a secret from the gateway")
	}
}
