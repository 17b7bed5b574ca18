package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// docs/webhooks.md lists these.
const (
	// Timeout is for a whole attempt, from the look-up to the reply's headers.
	Timeout        = 15 * time.Second
	maxURLBytes    = 2048
	maxHeaderBytes = 32 << 10
)

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// ParseURL returns where a webhook's URL leads. Its errors leave out the path, which may be a credential.
func ParseURL(text string) (egress.Target, error) {
	refuse := func(format string, args ...any) (egress.Target, error) {
		return egress.Target{}, errs.Field("url", format, args...)
	}
	parsed, err := url.Parse(text)
	switch {
	case len(text) > maxURLBytes:
		return refuse("has %d bytes, and the limit is %d", len(text), maxURLBytes)
	case err != nil, defaultPorts[parsed.Scheme] == "", parsed.Hostname() == "", strings.ContainsFunc(text, unicode.IsSpace):
		return refuse("must be a URL such as https://example.com/hooks, with no space")
	case parsed.User != nil:
		return refuse("must have no user or password: the signature shows that a request is hutch's")
	case strings.Contains(text, "#"):
		return refuse("must have no fragment, which would not be sent")
	}
	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), defaultPorts[parsed.Scheme]), 10, 16)
	if err != nil || port == 0 {
		return refuse("its port must be from 1 to 65535")
	}
	target, err := egress.ParseTarget(parsed.Hostname(), uint16(port))
	if err != nil {
		return refuse("%w", err)
	}
	return target, nil
}

// Receiver is where a webhook's events go.
type Receiver struct {
	URL  string
	Keys [][]byte
	// Dial makes the only connection of an attempt, whatever the URL says.
	Dial  func(context.Context) (net.Conn, error)
	Roots *x509.CertPool
}

// Result is how an attempt went.
type Result struct {
	apiv1.WebhookAttempt
	// RetryAfter is how long the receiver asked to be left alone.
	RetryAfter time.Duration
	// Final rules out another attempt.
	Final bool
}

// Unsent is the result of an attempt that could not begin.
func Unsent(why string) Result {
	return Result{WebhookAttempt: apiv1.WebhookAttempt{StartedAt: time.Now().UTC(), Error: why}}
}

// Send makes one attempt. It follows no redirect, and reads no body.
func (r Receiver) Send(ctx context.Context, event apiv1.WebhookEvent) Result {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	started := time.Now()
	status, header, err := r.post(ctx, event)
	result := Result{RetryAfter: parseRetryAfter(header.Get("Retry-After"), time.Now()), Final: status == http.StatusGone}
	result.StartedAt, result.DurationMS, result.Status = started.UTC(), time.Since(started).Milliseconds(), status
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		result.Error = "no answer in time"
	} else if err != nil {
		result.Error = fmt.Sprintf("%.400s", err) // it may quote the receiver
	}
	return result
}

func (r Receiver) post(ctx context.Context, event apiv1.WebhookEvent) (status int, _ http.Header, _ error) {
	body, err := json.Marshal(event)
	if err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "hutch")
	sign(request.Header, event.ID, time.Now(), body, r.Keys)
	// A connection that was kept would have been judged for another token, or another address of the name.
	transport := &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return r.Dial(ctx) },
		TLSClientConfig:   &tls.Config{RootCAs: r.Roots},
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
	}
	defer transport.CloseIdleConnections() // which also ends a handshake that hangs
	reply, err := transport.RoundTrip(request)
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return 0, nil, network.Err // without the host's own address
	} else if err != nil {
		return 0, nil, err
	}
	defer reply.Body.Close()
	return reply.StatusCode, reply.Header, nil
}
