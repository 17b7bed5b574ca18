package wire

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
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
	return fmt.Appendf([]byte{escape, markHello}, "%s%04x", h.nonce, h.version)
}

// stuff appends data with its escapes marked.
func stuff(to, data []byte) []byte {
	for {
		at := bytes.IndexByte(data, escape)
		if at < 0 {
			return append(to, data...)
		}
		to, data = append(append(to, data[:at+1]...), markLiteral), data[at+1:]
	}
}

// writeStuffed passes write all of data at once, and copies it only if there is something to escape.
func writeStuffed(data []byte, write func([]byte) (int, error)) (n int, err error) {
	switch {
	case bytes.IndexByte(data, escape) < 0:
		_, err = write(data)
	case len(data) <= SmallBytes:
		_, err = write(stuff(nil, data))
	default:
		bulk := BorrowBulk()
		defer bulk.Return()
		_, err = write(stuff(bulk[:0], data))
	}
	if err != nil {
		return 0, err
	}
	return len(data), nil
}

// unstuff undoes stuff, until to is full or it meets an escape that is not known to be a literal. to may start where raw does.
func unstuff(to, raw []byte) (n int, rest []byte) {
	for {
		part := raw[:min(len(raw), len(to)-n)]
		at := bytes.IndexByte(part, escape)
		if at < 0 {
			return n + copy(to[n:], part), raw[len(part):]
		} else if at+1 == len(raw) || raw[at+1] != markLiteral {
			return n + copy(to[n:], part[:at]), raw[at:]
		}
		n, raw = n+copy(to[n:], part[:at+1]), raw[at+2:]
	}
}

// decoder splits the link's bytes into sessions. Read gives io.EOF at a session's end; nextHello moves to the next.
type decoder struct {
	from    io.Reader
	pending []byte // read, and not yet decoded
	buffer  [SmallBytes]byte
}

func newDecoder(from io.Reader) *decoder { return &decoder{from: from} }

func (d *decoder) Read(p []byte) (n int, err error) {
	for len(p) > 0 {
		if n, d.pending = unstuff(p, d.pending); n > 0 {
			return n, nil
		} else if len(d.pending) > 1 {
			return 0, io.EOF
		}
		// A large read goes straight to the caller's buffer, and is decoded there.
		inPlace, into := len(p) > len(d.buffer), d.buffer[:]
		if inPlace {
			into = p
		}
		if err = d.fill(into); inPlace {
			n, d.pending = unstuff(p, d.pending)
			d.pending = append(d.buffer[:0], d.pending...)
		}
		if n > 0 || err != nil {
			break
		}
	}
	return n, err
}

// fill moves what is pending, which is a byte at most, into a buffer, and reads more after it.
func (d *decoder) fill(into []byte) error {
	kept := copy(into, d.pending)
	n, err := io.ReadAtLeast(d.from, into[kept:], 1)
	d.pending = into[:kept+n]
	return err
}

// nextHello discards everything up to and including the next whole hello, and returns that.
func (d *decoder) nextHello() (hello, error) {
	var sinceEscape []byte
	for {
		if len(d.pending) == 0 {
			if err := d.fill(d.buffer[:]); err != nil {
				return hello{}, err
			}
		}
		b := d.pending[0]
		switch d.pending = d.pending[1:]; {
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
	in *decoder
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

func (l *hostLink) Write(p []byte) (int, error) { return writeStuffed(p, l.Conn.Write) }
