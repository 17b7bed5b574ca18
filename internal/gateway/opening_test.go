package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unanswered keeps what a client writes.
type unanswered struct {
	stream
	written *bytes.Buffer
}

func (c unanswered) Write(p []byte) (int, error) { return c.written.Write(p) }
func (unanswered) Read([]byte) (int, error)      { return 0, io.EOF }

func clientHello(name string) []byte {
	conn := unanswered{written: &bytes.Buffer{}}
	_ = tls.Client(conn, &tls.Config{ServerName: name, NextProtos: []string{"h2", "http/1.1"}}).Handshake() // nobody answers
	return conn.written.Bytes()
}

func inRecordsOf(size int, hello []byte) (records []byte) {
	for part := range slices.Chunk(hello[5:], size) {
		records = append(records, slices.Concat(hello[:3], []byte{byte(len(part) >> 8), byte(len(part))}, part)...)
	}
	return records
}

// recognizeAt gives the first bytes in one read, and fails if any byte is lost.
func recognizeAt(t *testing.T, sent []byte, first int, port uint16) opening {
	t.Helper()
	rest := bytes.NewReader(sent[first:])
	o, heard := recognize(bytes.Clone(sent[:first]), rest, port)
	if again, _ := io.ReadAll(io.MultiReader(bytes.NewReader(heard), rest)); !bytes.Equal(again, sent) {
		t.Fatalf("%.40q is passed on as %.40q", sent, again)
	}
	return o
}

func TestAServerNameIsFoundHoweverTheHelloIsSplit(t *testing.T) {
	hello := clientHello("API.Example")
	for _, sent := range [][]byte{hello, inRecordsOf(1, hello), inRecordsOf(100, hello), append([]byte{21, 3, 3, 0, 2, 1, 90}, hello...)} {
		for _, first := range []int{1, 2, 5, 6, 200, len(sent)} {
			if o := recognizeAt(t, sent, first, 22); o.speech != speaksTLS || o.serverName != "api.example" || len(o.protocols) != 2 {
				t.Errorf("%x, split at %d: got %+v", sent[:8], first, o)
			}
		}
	}
}

func TestAHelloWithNoUsableNameIsStillTLS(t *testing.T) {
	hello := clientHello("a.example")
	for _, sent := range [][]byte{clientHello("203.0.113.7"), clientHello("a b"), clientHello("0x7f.1"), hello[:len(hello)-1], hello[:2]} {
		if o := recognizeAt(t, sent, 1, 443); o.speech != speaksTLS || o.serverName != "" {
			t.Errorf("got %+v", o)
		}
	}
}

func TestAnEndlessHelloIsReadOnlySoFar(t *testing.T) {
	endless := inRecordsOf(1, append([]byte{22, 3, 1, 0, 0, 1, 0, 0xff, 0xff}, make([]byte, 1<<14)...))
	if o, heard := recognize(endless[:2], bytes.NewReader(endless[2:]), 443); o.serverName != "" || len(heard) > 2+maxHelloBytes {
		t.Errorf("held %d bytes of %d", len(heard), len(endless))
	}
}

func TestHTTPIsToldFromOtherProtocolsByItsFirstRead(t *testing.T) {
	for _, c := range []struct {
		first string
		port  uint16
		want  speech
	}{
		{"GET / HTTP/1.1\r\n", 8080, speaksHTTP}, {"M-SEARCH * HTTP/1.1", 1, speaksHTTP}, {"PRI * HTTP/2.0\r\n", 1, speaksHTTP},
		{"GET /" + strings.Repeat("a", 600), 8080, speaksHTTP}, {"G", 80, speaksHTTP}, {"G", 8080, speaksOther}, {"", 80, speaksOther},
		{"SSH-2.0-OpenSSH\r\n", 80, speaksOther}, {"GET key\r\n", 6379, speaksOther}, {"EHLO a.example\r\n", 25, speaksOther}, {"\x16\x00", 443, speaksOther},
	} {
		o, _ := recognize([]byte(c.first), nil, c.port)
		if o.speech != c.want || o.http2 != strings.HasPrefix(c.first, "PRI") {
			t.Errorf("%.20q on %d: got %+v", c.first, c.port, o)
		}
	}
}

func FuzzRecognize(f *testing.F) {
	for _, seed := range [][]byte{clientHello("a.example"), inRecordsOf(50, clientHello("a.example")), []byte("GET / HTTP/1.1\r\n"), {22}, {}} {
		f.Add(seed, uint16(1))
	}
	f.Fuzz(func(t *testing.T, sent []byte, first uint16) {
		split, whole := recognizeAt(t, sent, min(int(first)+1, len(sent)), 80), recognizeAt(t, sent, len(sent), 80)
		if len(sent) <= maxHelloBytes && (split.serverName != whole.serverName || (split.speech == speaksTLS) != (whole.speech == speaksTLS)) {
			t.Errorf("split, it is %+v; whole, %+v", split, whole)
		}
	})
}

// watch returns what is passed on, and how often a request was found.
func watch(sent io.Reader, allowed bool) (passed string, found int, err error) {
	data, err := io.ReadAll(&httpWatch{Reader: sent, found: func() bool {
		found++
		return allowed
	}})
	return string(data), found, err
}

var firstLines = map[string]bool{
	`{"say": "see https://a.example"}` + "\n": false, "\x10\x00MQTT see http://a.example": false, "{ http://a.example/ HTTP/1.1\n": true,
	"GET / HTTP/1.1\r\nHost: a\r\n\r\n": true, "\r\n\r\n get\t/\vhttp/1.0\n": true, "GET https://a.example/\r\n": true,
	"GET /" + strings.Repeat("a", 2000) + " HTTP/1.1\r\n": true,
	"SSH-2.0-OpenSSH\r\nGET / HTTP/1.1\r\n":               false, "GET key\r\n": false, "\x00\x00\x00\x08\x04\xd2\x16\x2f": false, "": false,
}

func TestARequestInDisguiseIsNeverFinishedUnlessAllowed(t *testing.T) {
	for sent, isRequest := range firstLines {
		passed, found, err := watch(iotest.OneByteReader(strings.NewReader(sent)), false)
		if isRequest != errors.Is(err, errRefused) || isRequest && strings.Contains(strings.TrimLeft(passed, "\r\n"), "\n") {
			t.Errorf("%.40q: passed %.40q, %v", sent, passed, err)
		}
		if passed, again, err := watch(strings.NewReader(sent), true); passed != sent || again != found || err != nil {
			t.Errorf("%.40q, allowed: passed %.40q, found %d, %v", sent, passed, again, err)
		}
	}
}

func FuzzHTTPWatch(f *testing.F) {
	for sent := range firstLines {
		f.Add(sent)
	}
	f.Fuzz(func(t *testing.T, sent string) {
		_, whole, _ := watch(strings.NewReader(sent), false)
		if passed, slow, err := watch(iotest.OneByteReader(strings.NewReader(sent)), true); passed != sent || slow != whole || err != nil {
			t.Errorf("found %d at once and %d slowly; passed %q, %v", whole, slow, passed, err)
		}
	})
}
