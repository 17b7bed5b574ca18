// Package client is the Go client of hutch's HTTP API.
//
// It repeats a call that may have been lost, under an idempotency key, and resumes a stream that breaks. An error from
// the server is an *apiv1.Error.
package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const (
	// retryWindow is long enough for a server to restart.
	retryWindow    = 30 * time.Second
	firstRetryWait = 20 * time.Millisecond
	maxRetryWait   = time.Second
	maxErrorBytes  = 1 << 20

	maxIdleConnections = 256
)

// Client is safe for concurrent use.
type Client struct {
	base    *url.URL
	token   string
	project string
	http    *http.Client
}

// Option changes how New makes a client.
type Option func(*Client)

// WithHTTPClient sends requests through another client, which must have no Timeout, since streams last.
func WithHTTPClient(through *http.Client) Option { return func(c *Client) { c.http = through } }

// NewHTTPClient returns one like the default, for WithHTTPClient. It follows no redirect, and keeps enough connections for
// many callers at once. With dial it connects through that, and uses no proxy.
func NewHTTPClient(dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Client {
	through := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	transport := &http.Transport{}
	if usual, ok := http.DefaultTransport.(*http.Transport); ok {
		transport = usual.Clone()
	} else if dial == nil {
		return through // the program has put its own in place
	}
	if dial != nil {
		transport.DialContext, transport.Proxy = dial, nil
	}
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = maxIdleConnections, maxIdleConnections
	through.Transport = transport
	return through
}

var defaultHTTPClient = sync.OnceValue(func() *http.Client { return NewHTTPClient(nil) })

// New returns a client of the server at an address such as http://127.0.0.1:8080.
func New(address, token string, options ...Option) (*Client, error) {
	base, err := url.Parse(strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1"))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return nil, fmt.Errorf("%q is not a server's address, such as http://127.0.0.1:8080", address)
	}
	c := &Client{base: base, token: token, http: defaultHTTPClient()}
	for _, option := range options {
		option(c)
	}
	return c, nil
}

// request is a management call. It is repeated if that is safe: for a GET, with a key, if it is idempotent by itself, or if it
// was refused for its rate.
type request struct {
	method, path     string
	query            url.Values
	body             any
	key, accept      string
	wait, idempotent bool
	// expected says that the server has answered before, and so is worth waiting for.
	expected bool
}

func newKey() string { return rand.Text() }

func call[Reply any](ctx context.Context, c *Client, r request) (reply Reply, err error) {
	err = c.repeat(ctx, r, func(in *http.Response) error { return c.decodeReply(in, &reply) })
	return reply, err
}

// repeat makes a call until receive, which must see to closing the body, has taken a reply.
func (c *Client) repeat(ctx context.Context, r request, receive func(*http.Response) error) (err error) {
	var body []byte
	if r.body != nil {
		if body, err = encode(r.body); err != nil {
			return err
		}
	}
	var retries backoff
	// The error does not tell: net/http sends again by itself what a dying server may have acted on, and reports only that dial.
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	for {
		err = c.exchange(ctx, r, body, receive)
		refusal, refused := errors.AsType[*apiv1.Error](err)
		safe := r.method == http.MethodGet || r.key != "" || r.idempotent || refused && refusal.Code == apiv1.CodeRateLimited
		// A server that was never there is a mistake to report at once.
		if err == nil || !safe || !r.expected && !connected.Load() && unreachable(err) || !retries.again(ctx, err) {
			return err
		}
	}
}

func (c *Client) exchange(ctx context.Context, r request, body []byte, receive func(*http.Response) error) error {
	address := c.base.String() + "/v1" + r.path
	if len(r.query) > 0 {
		address += "?" + r.query.Encode()
	}
	out, err := http.NewRequestWithContext(ctx, r.method, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	out.Header.Set("Content-Type", "application/json")
	if r.key != "" {
		out.Header.Set("Idempotency-Key", r.key)
	}
	if r.wait {
		out.Header.Set("Prefer", "wait=30")
	}
	if r.accept != "" {
		out.Header.Set("Accept", r.accept)
	}
	in, err := c.send(out, c.token) //nolint:bodyclose // receive does
	if err != nil {
		return err
	}
	return receive(in)
}

func (c *Client) decodeReply(in *http.Response, reply any) error {
	defer in.Body.Close()
	text, err := io.ReadAll(in.Body)
	if err != nil {
		return brokenError{err}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // a float would round large integers in metadata
	if err := decoder.Decode(reply); err != nil {
		return fmt.Errorf("%s does not answer as hutch does: %w", c.base.Redacted(), err)
	}
	return nil
}

// send returns a response only if it is a success.
func (c *Client) send(out *http.Request, token string) (*http.Response, error) {
	out.Header.Set("Authorization", "Bearer "+token)
	if c.project != "" && token == c.token {
		out.Header.Set(apiv1.HeaderProject, c.project)
	}
	in, err := c.http.Do(out)
	if err != nil {
		return nil, classify(err)
	} else if in.StatusCode/100 == 2 {
		return in, nil
	}
	defer in.Body.Close()
	return nil, refusalIn(in)
}

func classify(err error) error {
	if _, isNetwork := errors.AsType[*net.OpError](err); isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return brokenError{err}
	}
	return err
}

func refusalIn(in *http.Response) error {
	var failure struct {
		Flat   apiv1.Error
		Nested *apiv1.Error `json:"error"`
	}
	text, _ := io.ReadAll(io.LimitReader(in.Body, maxErrorBytes))
	if json.Unmarshal(text, &failure) == nil && failure.Nested != nil {
		return failure.Nested
	} else if json.Unmarshal(text, &failure.Flat) == nil && failure.Flat.Code != "" {
		return &failure.Flat
	}
	err := fmt.Errorf("%s answered %s, which is not an error of hutch's", in.Request.URL.Redacted(), in.Status)
	if in.StatusCode >= http.StatusBadGateway { // a proxy whose server is away
		err = brokenError{err}
	}
	return err
}

// resolve makes an address that the server gave absolute.
func (c *Client) resolve(address string) string {
	if strings.HasPrefix(address, "/") {
		return c.base.String() + address
	}
	return address
}

// brokenError is a connection that failed, so that the outcome is unknown.
type brokenError struct{ error }

func (e brokenError) Unwrap() error { return e.error }

func unreachable(err error) bool {
	network, ok := errors.AsType[*net.OpError](err)
	return ok && network.Op == "dial"
}

// backoff paces the attempts after one failure. The zero value is ready.
type backoff struct {
	giveUpAt time.Time
	wait     time.Duration
}

// again waits, and reports whether another attempt is worth making.
func (b *backoff) again(ctx context.Context, err error) bool {
	_, broken := errors.AsType[brokenError](err)
	refusal, refused := errors.AsType[*apiv1.Error](err)
	if b.giveUpAt.IsZero() {
		b.giveUpAt, b.wait = time.Now().Add(retryWindow), firstRetryWait
	}
	passing := broken || refused && refusal.Retryable && refusal.Code != apiv1.CodeInternal
	if !passing || time.Now().After(b.giveUpAt) {
		return false
	}
	wait := b.wait
	b.wait = min(2*wait, maxRetryWait)
	return sleep(ctx, wait)
}

// sleep reports whether the time has passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
