package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// flushDelay is allowed for the transport, which says that it has written a request before it sends the last of it.
const flushDelay = time.Second

// exchange is one request in HTTP/1. A guest that stops sending may have gone, or may still wait for its answer. net/http
// assumes the first; an exchange passes the end on, and leaves that to the upstream.
type exchange struct {
	*webProxy
	upstream atomic.Pointer[httptrace.GotConnInfo]
	written  chan struct{}
}

// newExchange returns the context for the request, and a function to call after it.
func (p *webProxy) newExchange(request context.Context) (*exchange, context.Context, func()) {
	e := &exchange{webProxy: p, written: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.WithoutCancel(request))
	spareFromCut := context.AfterFunc(p.ctx, cancel)
	spareFromEnd := context.AfterFunc(request, func() {
		go e.passEnd(ctx)
		if p.guest.await(ctx.Done(), tcp.StateError) {
			p.cut()
		}
	})
	return e, ctx, func() {
		spareFromCut()
		spareFromEnd()
		cancel()
	}
}

func (e *exchange) passEnd(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-e.written:
	}
	select {
	case <-ctx.Done():
	case <-time.After(flushDelay):
		_ = e.upstream.Load().Conn.(stream).CloseWrite() // it may have gone
	}
}

func (e *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	wrote := sync.OnceFunc(func() { close(e.written) })
	response, err := e.transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GotConn:      func(got httptrace.GotConnInfo) { e.upstream.Store(&got) },
		WroteRequest: func(httptrace.WroteRequestInfo) { wrote() },
	})))
	if err == nil && response.StatusCode == http.StatusSwitchingProtocols {
		if conn, ok := response.Body.(conversation); ok {
			response.Body = upgraded{conn, e.cut}
		}
	}
	return response, err
}

// conversation is the body of an answer that switches protocols.
type conversation interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// upgraded passes a failure on as a reset, where ReverseProxy would only close.
type upgraded struct {
	conversation
	cut func()
}

func (u upgraded) Read(p []byte) (int, error) {
	n, err := u.conversation.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		u.cut()
	}
	return n, err
}
