package wire

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// trickyBytes is rich in escapes, marks, and greetings both whole and cut.
var trickyBytes = rapid.Map(
	rapid.SliceOf(rapid.SampledFrom([]string{"\xfb", "L", "H", "B", "0", "text", "\xfbH0123", "\xfbH0123456789abcdef0001"})),
	func(parts []string) []byte { return []byte(strings.Join(parts, "")) })

func TestDecoderSplitsSessionsWhereverTheyAreCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := trickyBytes.Draw(t, "data")
		stuffed := stuff(nil, data)
		cut := stuffed[:rapid.IntRange(0, len(stuffed)).Draw(t, "cut")]
		next := hello{"fedcba9876543210", rapid.IntRange(0, 0xffff).Draw(t, "version")}
		var link io.Reader = bytes.NewReader(slices.Concat(cut, next.encode(), stuffed))
		if rapid.Bool().Draw(t, "trickle") {
			link = iotest.OneByteReader(link)
		}
		in := newDecoder(link)
		if got, err := io.ReadAll(in); err != nil || !bytes.HasPrefix(data, got) || len(stuff(nil, got)) < len(cut)-1 {
			t.Fatalf("the cut session gave %q, %v", got, err)
		}
		if got, err := in.nextHello(); err != nil || got != next {
			t.Fatalf("got %v, %v", got, err)
		}
		if got, err := io.ReadAll(iotest.HalfReader(in)); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("the next session gave %q, %v", got, err)
		}
	})
}

func FuzzHandshake(f *testing.F) {
	for _, stale := range []string{"", "\xfb", "\xfbH0123", "\xfbB\xfbL", "\xfbH0123456789abcdef0002", "\xfbH0123456789abcdef-001"} {
		f.Add([]byte(stale), []byte("data\xfbH"))
	}
	f.Fuzz(func(t *testing.T, stale, data []byte) {
		conn := greeter(t, func(w io.Writer, asked hello) {
			_, _ = w.Write(slices.Concat(stale, asked.encode(), stuff(nil, data), []byte{escape, markBye}))
		})
		link, version, err := openLink(conn)
		must(t, err)
		if got, err := io.ReadAll(link); err != nil || version != Version || !bytes.Equal(got, data) {
			t.Errorf("got version %d and %q, %v", version, got, err)
		}
	})
}

// greeter returns the host's end of a guest that does nothing but answer the first greeting.
func greeter(t *testing.T, answer func(w io.Writer, asked hello)) net.Conn {
	host, guest := net.Pipe()
	t.Cleanup(func() { _ = host.Close() })
	go func() {
		if asked, err := newDecoder(guest).nextHello(); err == nil {
			answer(guest, asked)
		}
	}()
	return host
}

func TestOpenGivesUpAndClosesTheConnection(t *testing.T) {
	speak := func(version int) func(io.Writer, hello) {
		return func(w io.Writer, asked hello) { _, _ = w.Write(hello{asked.nonce, version}.encode()) }
	}
	for name, test := range map[string]struct {
		answer func(io.Writer, hello)
		want   error
	}{
		"later version": {speak(Version + 1), ErrVersion},
		"version 0":     {speak(0), ErrVersion},
		"silence":       {func(io.Writer, hello) {}, context.DeadlineExceeded},
		"other nonce":   {func(w io.Writer, _ hello) { speak(1)(w, hello{nonce: "0123456789abcdef"}) }, context.DeadlineExceeded},
		"flood": {func(w io.Writer, asked hello) {
			_, _ = w.Write(make([]byte, maxStaleBytes))
			speak(1)(w, asked)
		}, errNoGreeting},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			conn := greeter(t, test.answer)
			if _, err := Open(ctx, conn); !errors.Is(err, test.want) {
				t.Errorf("%s: got %v", name, err)
			}
			if _, err := conn.Write([]byte{0}); !errors.Is(err, io.ErrClosedPipe) {
				t.Errorf("%s: the connection is still open", name)
			}
		})
	}
}

// serve starts a guest. It returns the host's end of its port, and its sessions.
func serve(t *testing.T) (net.Conn, <-chan *Session) {
	host, port := net.Pipe()
	t.Cleanup(func() { _ = host.Close() })
	sessions := make(chan *Session, 2)
	go func() { _ = Serve(port, func(s *Session) { sessions <- s }) }()
	return host, sessions
}

func TestNewSessionEndsTheLastOne(t *testing.T) {
	port, sessions := serve(t)
	// An earlier host left in the middle of a header and of an escape, and read nothing but the greeting.
	_, _, err := openLink(port)
	must(t, err)
	_, err = port.Write([]byte{0, 1, escape})
	must(t, err)
	old := <-sessions

	host, err := Open(t.Context(), port)
	must(t, err)
	defer host.Close()
	<-old.CloseChan()
	guest := <-sessions
	go func() {
		if stream, err := guest.AcceptStream(); err == nil {
			_, _ = io.Copy(stream, stream)
			_ = stream.Close()
		}
	}()
	stream, err := host.OpenStream(t.Context())
	must(t, err)
	data := strings.Repeat("\xfbH0123456789abcdef0001\xfbB\xfb", 20_000) // more than one window
	go func() {
		_, _ = io.WriteString(stream, data)
		_ = stream.CloseWrite()
	}()
	if got, err := io.ReadAll(stream); err != nil || string(got) != data {
		t.Errorf("got %d of %d bytes back, %v", len(got), len(data), err)
	}

	must(t, guest.Close())
	if _, err := host.AcceptStream(); !errors.Is(err, io.EOF) {
		t.Errorf("the guest's farewell gave %v", err)
	}
}

func TestGuestCannotOpenStreams(t *testing.T) {
	port, sessions := serve(t)
	host, err := Open(t.Context(), port)
	must(t, err)
	defer host.Close()
	stream, err := (<-sessions).OpenStream(t.Context())
	must(t, err)
	if _, err := stream.Read(make([]byte, 1)); err == nil || host.NumStreams() != 0 {
		t.Errorf("got %v, and the host keeps %d streams", err, host.NumStreams())
	}
}
