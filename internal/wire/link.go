package wire

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"strconv"
)

// One byte is reserved on the link, so that a new session can be told from the remains of an old one wherever that was
// cut off, and whatever data it carried.
const (
	escape = 0xFB // in no UTF-8 text

	markLiteral = 'L' // one data byte that equals escape
	markHello   = 'H' // a session starts; a hello follows
	markBye     = 'B' // the guest has ended the session

	nonceLen = 16
	helloLen = nonceLen + 4 // the nonce and the version, in hexadecimal

	// maxStaleBytes is far above what the buffers between a guest and the host can hold.
	maxStaleBytes = 32 << 20
)

var errNoGreeting = errors.New("the guest sends data but no greeting")

// hello opens a session. The guest answers with the same nonce and its own version.
type hello struct {
	nonce   string
	version int
}

func (h hello) encode() []byte {
	// Not by fmt, which an emulated guest would take milliseconds to run for the first time.
	return hex.AppendEncode(append([]byte{escape, markHello}, h.nonce...), []byte{byte(h.version >> 8), byte(h.version)})
}

// stuff escapes data. It returns data itself where there is nothing to escape.
func stuff(data []byte) []byte {
	if bytes.IndexByte(data, escape) < 0 {
		return data
	}
	return bytes.ReplaceAll(data, []byte{escape}, []byte{escape, markLiteral})
}

// decoder splits the link's bytes into sessions. Read gives io.EOF at a session's end; nextHello moves to the next.
type decoder struct{ in *bufio.Reader }

func newDecoder(r io.Reader) decoder { return decoder{bufio.NewReaderSize(r, 32<<10)} }

func (d decoder) Read(p []byte) (n int, err error) {
	for n < len(p) {
		// Wait for input only while there is nothing to return.
		if n > 0 && d.in.Buffered() < 2 {
			break
		}
		if _, err := d.in.Peek(1); err != nil {
			return n, err
		}
		data, _ := d.in.Peek(min(d.in.Buffered(), len(p)-n))
		if plain, _, _ := bytes.Cut(data, []byte{escape}); len(plain) > 0 {
			n += copy(p[n:], plain)
			_, _ = d.in.Discard(len(plain))
			continue
		}
		pair, err := d.in.Peek(2)
		if err != nil {
			return n, err
		}
		if pair[1] != markLiteral {
			return n, io.EOF
		}
		p[n] = escape
		n++
		_, _ = d.in.Discard(2)
	}
	return n, nil
}

// nextHello discards everything up to and including the next whole hello, and returns that.
func (d decoder) nextHello() (hello, error) {
	var sinceEscape []byte
	for {
		b, err := d.in.ReadByte()
		switch {
		case err != nil:
			return hello{}, err
		case b == escape:
			sinceEscape = make([]byte, 0, 1+helloLen)
		case sinceEscape == nil:
		case len(sinceEscape) == 0 && b != markHello:
			sinceEscape = nil
		default:
			sinceEscape = append(sinceEscape, b)
		}
		if len(sinceEscape) == 1+helloLen {
			text := string(sinceEscape[1:])
			sinceEscape = nil
			if version, err := strconv.ParseUint(text[nonceLen:], 16, 16); err == nil {
				return hello{text[:nonceLen], int(version)}, nil
			}
		}
	}
}

// hostLink is the host's end of one session.
type hostLink struct {
	net.Conn
	in decoder
}

// openLink starts a session on conn, and returns the agent's version. The caller bounds the wait by closing conn.
func openLink(conn net.Conn) (*hostLink, int, error) {
	var random [nonceLen / 2]byte
	_, _ = rand.Read(random[:]) // never fails
	sent := hello{hex.EncodeToString(random[:]), Version}
	if _, err := conn.Write(sent.encode()); err != nil {
		return nil, 0, err
	}
	bounded := &io.LimitedReader{R: conn, N: maxStaleBytes}
	in := newDecoder(bounded)
	for {
		answer, err := in.nextHello()
		if err != nil && bounded.N == 0 {
			return nil, 0, errNoGreeting
		} else if err != nil {
			return nil, 0, err
		}
		if answer.nonce == sent.nonce {
			bounded.N = 1<<63 - 1
			return &hostLink{conn, in}, answer.version, nil
		}
	}
}

func (l *hostLink) Read(p []byte) (int, error) { return l.in.Read(p) }

func (l *hostLink) Write(p []byte) (int, error) {
	if _, err := l.Conn.Write(stuff(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}
