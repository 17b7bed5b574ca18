package client

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/packed"
)

const (
	serverSentEvents = "text/event-stream"
	acceptEvents     = packed.MediaType + ", " + serverSentEvents

	maxEventBytes = 4 << 20
	// silenceLimit is several of the server's keep-alives.
	silenceLimit = time.Minute
	// finishLimit is how long a connection is worth waiting for.
	finishLimit = 100 * time.Millisecond
)

var errSilent = errors.New("the stream went silent")

// eventStream is a reply that holds a command's events, in either form.
type eventStream struct {
	body io.ReadCloser
	// next gives an event whose Data lasts until the next call.
	next func() (apiv1.Event, error)
}

func isEventStream(in *http.Response) bool {
	mediaType := in.Header.Get("Content-Type")
	return mediaType == packed.MediaType || strings.HasPrefix(mediaType, serverSentEvents)
}

func newEventStream(in *http.Response) *eventStream {
	s := &eventStream{body: in.Body}
	body := impatientReader{in.Body, s.close}
	if in.Header.Get("Content-Type") == packed.MediaType {
		s.next = (&recordReader{from: body}).next
	} else {
		s.next = newEventReader(body).nextNumbered
	}
	return s
}

// close also ends a read that is under way.
func (s *eventStream) close() { _ = s.body.Close() }

// finish reads what follows the exit, so that the connection can be used again.
func (s *eventStream) finish() {
	defer time.AfterFunc(finishLimit, s.close).Stop()
	_, _ = io.Copy(io.Discard, s.body)
}

func endedEarly(cause error) error {
	return brokenError{fmt.Errorf("the stream ended before the command did: %w", cause)}
}

func unreadable(cause error) error {
	return fmt.Errorf("the stream has an event that cannot be read: %w", cause)
}

// recordReader reads the binary form.
type recordReader struct {
	from   io.Reader
	buffer []byte
}

func (r *recordReader) next() (apiv1.Event, error) {
	for {
		record, err := packed.Read(r.from, r.buffer, maxEventBytes)
		if r.buffer = record.Data; err != nil || record.Kind != packed.KeepAlive {
			return eventIn(record, err)
		}
	}
}

// eventIn takes the outcome of reading a record.
func eventIn(record packed.Record, err error) (event apiv1.Event, _ error) {
	switch {
	case errors.Is(err, packed.ErrMalformed):
		return event, unreadable(err)
	case err != nil:
		return event, endedEarly(err)
	case record.Kind == packed.Stdout:
		return apiv1.Event{Type: apiv1.EventStdout, Seq: &record.Seq, Data: record.Data}, nil
	case record.Kind == packed.Stderr:
		return apiv1.Event{Type: apiv1.EventStderr, Seq: &record.Seq, Data: record.Data}, nil
	case record.Kind != packed.Event:
		return event, unreadable(fmt.Errorf("a record of kind %d", record.Kind))
	}
	if err := json.Unmarshal(record.Data, &event); err != nil {
		return apiv1.Event{}, unreadable(err)
	}
	return event, nil
}

// impatientReader gives up on a connection that died without a word.
type impatientReader struct {
	io.Reader
	giveUp func()
}

func (r impatientReader) Read(p []byte) (int, error) {
	patience := time.AfterFunc(silenceLimit, r.giveUp)
	n, err := r.Reader.Read(p)
	if !patience.Stop() {
		err = errSilent
	}
	return n, err
}

// eventReader reads server-sent events whose data is one line of JSON.
type eventReader struct{ lines *bufio.Scanner }

func newEventReader(r io.Reader) eventReader {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxEventBytes)
	return eventReader{lines}
}

// next never returns an event that was cut short, since only a blank line ends one.
func (r eventReader) next() (id string, event apiv1.Event, err error) {
	var data []byte
	for r.lines.Scan() {
		field, value, _ := bytes.Cut(r.lines.Bytes(), []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); {
		case string(field) == "id":
			id = string(value)
		case string(field) == "data":
			data = append(data[:0], value...)
		case len(r.lines.Bytes()) == 0 && data != nil:
			if err := json.Unmarshal(data, &event); err != nil {
				return "", apiv1.Event{}, unreadable(err)
			}
			return id, event, nil
		}
	}
	if err := r.lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return "", event, fmt.Errorf("the stream has an event of over %d bytes", maxEventBytes)
	}
	return "", event, endedEarly(cmp.Or(r.lines.Err(), io.EOF))
}

func (r eventReader) nextNumbered() (apiv1.Event, error) {
	id, event, err := r.next()
	if seq, notNumbered := strconv.ParseUint(id, 10, 64); notNumbered == nil {
		event.Seq = &seq
	}
	return event, err
}
