package tracing

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	maxBatch    = 512
	batchDelay  = time.Second
	sendTimeout = 10 * time.Second

	maxAttempts    = 3
	firstRetryWait = 500 * time.Millisecond
	maxRetryWait   = 30 * time.Second
	maxReplyBytes  = 64 << 10
)

// passingStatuses are those after which OTLP has a client try again.
var passingStatuses = []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

func (t *Tracer) export(ctx context.Context) {
	defer close(t.closed)
	for batch := t.gather(); len(batch) > 0; batch = t.gather() {
		err := t.deliver(ctx, encode(t.resource, batch))
		if err != nil {
			t.dropped.Add(uint64(len(batch)))
		}
		if err != nil && !t.failing {
			t.log.Warn("cannot send traces, and drops them until it can", "error", err)
		} else if err == nil && t.failing {
			t.log.Info("sends traces again")
		}
		t.failing = err != nil
	}
}

// gather gives none only once the tracer is closing, and the queue is empty.
func (t *Tracer) gather() (batch []Span) {
	var due <-chan time.Time
	for len(batch) < maxBatch {
		select {
		case span := <-t.queue:
			if batch = append(batch, span); due == nil {
				due = time.After(batchDelay)
			}
		case <-due:
			return batch
		case <-t.closing:
			if len(t.queue) == 0 {
				return batch
			}
		}
	}
	return batch
}

func (t *Tracer) deliver(ctx context.Context, message []byte) error {
	for attempt := 1; ; attempt++ {
		wait, passing, err := t.send(ctx, message)
		if !passing || attempt == maxAttempts {
			return err
		}
		select {
		case <-time.After(min(max(wait, firstRetryWait<<(attempt-1)), maxRetryWait)):
		case <-t.closing:
			return err
		}
	}
}

// send says whether a failure may pass, and how long the collector asks to be left alone.
func (t *Tracer) send(ctx context.Context, message []byte) (wait time.Duration, passing bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.options.Endpoint, bytes.NewReader(message))
	if err != nil {
		return 0, false, err
	}
	for name, value := range t.options.Headers {
		request.Header.Set(name, value)
	}
	request.Header.Set("Content-Type", "application/x-protobuf")
	response, err := t.client.Do(request)
	if err != nil {
		return 0, true, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxReplyBytes) // only so that the connection can be used again
	if response.StatusCode/100 == 2 {
		return 0, false, nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16) // a date counts as none
	return time.Duration(seconds) * time.Second, slices.Contains(passingStatuses, response.StatusCode),
		fmt.Errorf("the collector answered with the status %d", response.StatusCode)
}
