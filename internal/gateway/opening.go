package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const (
	firstReadBytes = 4096
	// maxHelloBytes is what crypto/tls takes, with room for the records around it.
	maxHelloBytes = 80 << 10
	helloTimeout  = 10 * time.Second
)

var (
	requestStart = regexp.MustCompile(`^[A-Z][A-Z-]* (\S+ HTTP/|/\S{512})`)
	methodStart  = regexp.MustCompile(`^[A-Z]+( |$)`)
	// anyRequestLine is as lenient as the most lenient of servers.
	anyRequestLine = regexp.MustCompile(`(?i)[\s\v](http/\d|https?://)`)
	// httpVersion is enough for a line that does not start as GET does, the only method that needs none. Data often has URLs.
	httpVersion = regexp.MustCompile(`(?i)[\s\v]http/\d`)

	errSeen    = errors.New("the hello has been seen")
	errRefused = errors.New("the connection turned to HTTP")
)

// opening is how a connection began. Its two sides give again what was read of them.
type opening struct {
	guest, upstream stream
	// conn is what guest reads from.
	conn *guestConn

	speech speech
	// silent is true if a side ended before either had spoken.
	silent     bool
	http2      bool // in the clear
	serverName string
	protocols  []string // that TLS offered
}

// listen waits for either side to speak, since some protocols begin with the server.
func listen(guest *guestConn, upstream stream, port uint16) opening {
	var greeting []byte
	var upstreamErr error
	listened := make(chan struct{})
	go func() {
		defer close(listened)
		greeting, upstreamErr = readOnce(upstream)
		// An HTTP/2 server may send its settings unasked.
		if isSettings := len(greeting) >= 9 && string(greeting[3:9]) == "\x04\x00\x00\x00\x00\x00"; !isSettings {
			_ = guest.SetReadDeadline(time.Now())
		}
	}()
	first, _ := readOnce(guest) // whatever ended it comes again
	_ = upstream.SetReadDeadline(time.Now())
	<-listened
	_ = upstream.SetReadDeadline(time.Time{})

	_ = guest.SetReadDeadline(time.Now().Add(helloTimeout))
	o, heard := recognize(first, guest, port)
	_ = guest.SetReadDeadline(time.Time{})
	if errors.Is(upstreamErr, os.ErrDeadlineExceeded) {
		upstreamErr = nil // any other is kept, since Linux reports a reset only once
	}
	o.guest, o.upstream = &replayed{stream: guest, unread: heard}, &replayed{upstream, greeting, upstreamErr}
	o.conn, o.silent = guest, len(first)+len(greeting) == 0
	return o
}

func readOnce(from io.Reader) ([]byte, error) {
	data := make([]byte, firstReadBytes)
	n, err := from.Read(data)
	return data[:n], err
}

// recognize reads more only of what starts as TLS does. It returns all that it has seen.
func recognize(first []byte, rest io.Reader, port uint16) (o opening, heard []byte) {
	// Some servers skip other kinds of record before a hello.
	isRecord := len(first) > 0 && first[0] >= 20 && first[0] <= 23
	if isRecord && len(first) == 1 {
		more, _ := readOnce(rest)
		first = append(first, more...)
	}
	switch {
	case isRecord && len(first) > 1 && first[1] == 3:
		seen := bytes.NewBuffer(bytes.Clone(first))
		o.speech = speaksTLS
		o.serverName, o.protocols = readHello(io.MultiReader(bytes.NewReader(first), io.TeeReader(io.LimitReader(rest, maxHelloBytes), seen)))
		return o, seen.Bytes()
	case requestStart.Match(first), port == 80 && methodStart.Match(first):
		o.speech, o.http2 = speaksHTTP, bytes.HasPrefix(first, []byte("PRI * HTTP/2"))
	}
	return o, first
}

// readHello leaves the parsing to crypto/tls. The name is empty if there is none, or the hello is malformed.
func readHello(from io.Reader) (serverName string, protocols []string) {
	_ = tls.Server(listenOnly{from: from}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			serverName, protocols = egress.CleanName(hello.ServerName), hello.SupportedProtos
			return nil, errSeen
		},
	}).Handshake()
	return serverName, protocols
}

// listenOnly is enough of a connection for a handshake that goes no further than the hello.
type listenOnly struct {
	stream
	from io.Reader
}

func (c listenOnly) Read(p []byte) (int, error) { return c.from.Read(p) }
func (listenOnly) Write([]byte) (int, error)    { return 0, errSeen }

// replayed is a stream of which the start, and perhaps the end, has been read.
type replayed struct {
	stream
	unread []byte
	err    error
}

func (r *replayed) Read(p []byte) (int, error) {
	if len(r.unread) > 0 {
		n := copy(p, r.unread)
		r.unread = r.unread[n:]
		return n, nil
	} else if r.err != nil {
		return 0, r.err
	}
	return r.stream.Read(p)
}

// httpWatch passes on a connection that did not look like HTTP. If its first line turns out to be a request after all, sent
// slowly or oddly, that line is never finished unless found allows it.
type httpWatch struct {
	io.Reader
	found func() (allowed bool)

	request *regexp.Regexp // nil until the line begins
	done    bool
	tail    []byte
}

func (w *httpWatch) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if w.done {
		return n, err
	}
	line := p[:n]
	if w.request == nil {
		if line = bytes.TrimLeft(line, " \t\r\n\v\f"); len(line) == 0 {
			return n, err
		} else if w.request = httpVersion; line[0] == 'G' || line[0] == 'g' {
			w.request = anyRequestLine
		}
	}
	line, _, w.done = bytes.Cut(line, []byte("\n"))
	w.tail = append(w.tail, line...)
	if w.request.Match(w.tail) {
		if w.done = true; !w.found() {
			return 0, errRefused
		}
	}
	w.tail = bytes.Clone(w.tail[max(0, len(w.tail)-len(" https://")):])
	return n, err
}
