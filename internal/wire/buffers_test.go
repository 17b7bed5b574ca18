package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// ragged gives its reads lengths of every order of size.
type ragged struct {
	io.Reader
	random *rand.Rand
}

func (r ragged) Read(p []byte) (int, error) {
	return r.Reader.Read(p[:min(len(p), 1+r.random.IntN(1<<r.random.IntN(20)))])
}

func TestLargeReadsDecodeAsSmallOnesDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		data := bytes.Repeat(trickyBytes.Draw(t, "data"), 1000)
		next := hello{"fedcba9876543210", Version}
		in := newDecoder(ragged{bytes.NewReader(slices.Concat(stuff(nil, data), next.encode(), stuff(nil, data))), random})
		for session := range 2 {
			if got, err := io.ReadAll(ragged{in, random}); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("session %d gave %d of %d bytes, %v", session, len(got), len(data), err)
			}
			if got, _ := in.nextHello(); session == 0 && got != next {
				t.Fatalf("got %v", got)
			}
		}
	})
}

func TestAFrameReaderReadsWhatReadFrameDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stream []byte
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 5000, MaxDataBytes, MaxDataBytes + 1, 300 << 10}), 0, 12).Draw(t, "sizes") {
			kind := rapid.SampledFrom([]Kind{KindStdout, KindReply}).Draw(t, "kind")
			stream = Frame{kind, uint64(i), bytes.Repeat([]byte{byte(i)}, size)}.Append(stream)
		}
		stream = stream[:len(stream)-rapid.IntRange(0, min(20, len(stream))).Draw(t, "cut")]
		plain, source := bytes.NewReader(stream), bytes.NewReader(stream)
		frames := NewFrameReader(ragged{source, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))})
		frames.ReadsAhead = rapid.Bool().Draw(t, "reads ahead")
		for {
			ready, unread := frames.Ready(), source.Len()
			want, wantErr := ReadFrame(plain)
			got, err := frames.Next()
			switch {
			case (err == nil) != (wantErr == nil), errors.Is(err, io.EOF) != errors.Is(wantErr, io.EOF), got.Seq != want.Seq, !bytes.Equal(got.Payload, want.Payload):
				t.Fatalf("got frame %d, %v; want %d, %v", got.Seq, err, want.Seq, wantErr)
			case ready && source.Len() != unread, !frames.ReadsAhead && source.Len() != plain.Len():
				t.Fatal("it has read more than it should")
			case err != nil:
				return
			}
		}
	})
}

func TestASessionsWindowsShareABudget(t *testing.T) {
	newWindow := newWindowBudget()
	for range 2 {
		var ends []func()
		granted := 0
		for range 100 {
			window, _ := newWindow()
			must(t, window.ReserveMemory(256<<10, 0))
			if ends = append(ends, window.Done); window.ReserveMemory(256<<10, 0) == nil {
				granted += 256 << 10
			}
		}
		if granted != maxGrowthBytes {
			t.Errorf("they grew by %d bytes", granted)
		}
		for _, end := range slices.Concat(ends, ends) {
			end()
		}
	}
}
