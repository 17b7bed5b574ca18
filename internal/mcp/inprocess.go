package mcp

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/steward"
	"github.com/hutch-sandbox/hutch/internal/tracing"
)

type causeKey struct{}

// withCause makes the native calls under a context a part of the MCP request with those headers, in logs and in traces.
func withCause(ctx context.Context, header http.Header) context.Context {
	return context.WithValue(ctx, causeKey{}, header)
}

func causeOf(ctx context.Context) http.Header {
	header, _ := ctx.Value(causeKey{}).(http.Header)
	return header
}

// inProcess takes a client's requests straight to a handler, as if they came from where the MCP client is.
type inProcess struct {
	handler    http.Handler
	remoteAddr string
	handling   *sync.WaitGroup
}

func (t inProcess) RoundTrip(out *http.Request) (*http.Response, error) {
	// As over a connection, the handler learns that the client has left. It may also divert the request that this one is made for.
	ctx, hangUp := context.WithCancel(steward.DetourAlone(out.Context()))
	in := out.Clone(ctx)
	if in.RemoteAddr, in.RequestURI = t.remoteAddr, out.URL.RequestURI(); in.Body == nil {
		in.Body = http.NoBody
	}
	for _, name := range []string{"X-Request-Id", tracing.Header} {
		if value := causeOf(out.Context()).Get(name); value != "" {
			in.Header.Set(name, value)
		}
	}
	from, to := io.Pipe()
	w := &pipedResponse{header: http.Header{}, body: to, started: make(chan struct{})}
	stop := context.AfterFunc(out.Context(), func() {
		to.CloseWithError(context.Cause(out.Context()))
		hangUp()
	})
	t.handling.Go(func() {
		defer in.Body.Close()
		defer hangUp()
		defer stop()
		defer func() { w.end(recover()) }()
		t.handler.ServeHTTP(w, in)
	})
	<-w.started
	length, err := strconv.ParseInt(w.sent.Get("Content-Length"), 10, 64)
	if err != nil {
		length = -1
	}
	return &http.Response{
		StatusCode: w.status, Status: fmt.Sprint(w.status, " ", http.StatusText(w.status)), Header: w.sent,
		ContentLength: length, Body: responseBody{from, hangUp}, Request: out,
	}, nil
}

// pipedResponse has no buffer, so a slow reader holds the handler back.
type pipedResponse struct {
	header, sent http.Header
	status       int
	body         *io.PipeWriter
	started      chan struct{}
}

func (w *pipedResponse) Header() http.Header { return w.header }

func (w *pipedResponse) WriteHeader(status int) {
	if w.status == 0 {
		w.status, w.sent = status, w.header.Clone()
		close(w.started)
	}
}

func (w *pipedResponse) Write(p []byte) (int, error) {
	w.Flush()
	return w.body.Write(p)
}

func (w *pipedResponse) Flush() { w.WriteHeader(http.StatusOK) }

// end takes a panic as net/http does: it breaks this response off, and no other.
func (w *pipedResponse) end(panicked any) {
	if panicked != nil {
		w.WriteHeader(http.StatusInternalServerError)
		w.body.CloseWithError(fmt.Errorf("the response was broken off: %v", panicked))
	}
	w.Flush()
	_ = w.body.Close() // it keeps an earlier error, and has none of its own
}

type responseBody struct {
	*io.PipeReader
	hangUp context.CancelFunc
}

func (b responseBody) Close() error {
	b.hangUp()
	return b.PipeReader.Close()
}
