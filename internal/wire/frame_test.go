package wire

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatal(args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFramesRoundTrip(t *testing.T) {
	frame := rapid.Custom(func(t *rapid.T) Frame {
		return Frame{Kind(rapid.Byte().Draw(t, "kind")), rapid.Uint64().Draw(t, "seq"), rapid.SliceOf(rapid.Byte()).Draw(t, "payload")}
	})
	rapid.Check(t, func(t *rapid.T) {
		frames := rapid.SliceOf(frame).Draw(t, "frames")
		var stream bytes.Buffer
		for _, f := range frames {
			must(t, WriteFrame(&stream, f))
		}
		for _, want := range frames {
			got, err := ReadFrame(iotest.HalfReader(&stream))
			if err != nil || got.Kind != want.Kind || got.Seq != want.Seq || !bytes.Equal(got.Payload, want.Payload) {
				t.Fatalf("got %v, %v; want %v", got, err, want)
			}
		}
		if _, err := ReadFrame(&stream); !errors.Is(err, io.EOF) {
			t.Fatalf("the end gave %v", err)
		}
	})
}

func TestCutFrameIsNoCleanEnd(t *testing.T) {
	var whole bytes.Buffer
	must(t, WriteFrame(&whole, Frame{Kind: KindData, Payload: []byte("abc")}))
	for n := 1; n < whole.Len(); n++ {
		if _, err := ReadFrame(bytes.NewReader(whole.Bytes()[:n])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes gave %v", n, err)
		}
	}
}

func TestFrameLimits(t *testing.T) {
	for kind, limit := range map[Kind]int{KindRequest: 4 << 20, KindReply: 4 << 20, KindStdout: 64 << 10, KindExit: 64 << 10, 200: 64 << 10} {
		var stream bytes.Buffer
		if err := WriteFrame(&stream, Frame{Kind: kind, Payload: make([]byte, limit+1)}); !errors.Is(err, errs.TooLarge) || stream.Len() > 0 {
			t.Fatalf("kind %d: writing too much gave %v, and sent %d bytes", kind, err, stream.Len())
		}
		must(t, WriteFrame(&stream, Frame{Kind: kind, Payload: make([]byte, limit)}))
		_, err := ReadFrame(bytes.NewReader(stream.Bytes()))
		must(t, err)

		stream.WriteByte(0)
		stream.Bytes()[headerLen-1]++
		if _, err := ReadFrame(&stream); err == nil || stream.Len() != limit+1 {
			t.Errorf("kind %d: reading too much gave %v, and left %d bytes", kind, err, stream.Len())
		}
	}
}

func TestDataArrivesWholeOrFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 2).Draw(t, "frames")*MaxDataBytes + rapid.IntRange(0, 20).Draw(t, "tail")
		data := strings.Repeat("0123456", size/7+1)[:size]
		var stream, got bytes.Buffer
		must(t, SendData(&stream, iotest.DataErrReader(strings.NewReader(data))))
		cut := stream.Bytes()[:stream.Len()-rapid.IntRange(1, stream.Len()).Draw(t, "missing")]
		if err := ReceiveData(io.Discard, bytes.NewReader(cut)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("cut data gave %v", err)
		}
		if err := ReceiveData(&got, &stream); err != nil || got.String() != data {
			t.Fatalf("got %d of %d bytes, %v", got.Len(), size, err)
		}
	})
}

func TestFailedSourceSendsNoEnd(t *testing.T) {
	var stream bytes.Buffer
	sendErr := SendData(&stream, iotest.TimeoutReader(strings.NewReader("part")))
	if err := ReceiveData(io.Discard, &stream); !errors.Is(sendErr, iotest.ErrTimeout) || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("sending gave %v, and receiving %v", sendErr, err)
	}
}

func TestWrongKindIsRefused(t *testing.T) {
	var stream bytes.Buffer
	must(t, errors.Join(WriteMessage(&stream, KindReply, Reply{}), WriteFrame(&stream, Frame{Kind: KindEnd})))
	if ReadMessage(bytes.NewReader(stream.Bytes()), KindRequest, new(Request)) == nil {
		t.Error("a reply passed for a request")
	}
	if ReceiveData(io.Discard, &stream) == nil {
		t.Error("a reply passed for data")
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add([]byte("\x03\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02hi, and more"))
	f.Add([]byte("\x02\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, input []byte) {
		in := bytes.NewReader(input)
		frame, err := ReadFrame(in)
		if err != nil {
			return
		}
		var again bytes.Buffer
		must(t, WriteFrame(&again, frame))
		if consumed := input[:len(input)-in.Len()]; !bytes.Equal(again.Bytes(), consumed) {
			t.Errorf("%q was read as %q", consumed, again.Bytes())
		}
	})
}
