package output

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// unit is the cost of what write appends.
const unit = 100

var limits = Limits{LogBytes: 10 * unit, PoolBytes: 15 * unit, AheadBytes: 3 * unit, Linger: time.Second}

func write(l *Log, chunks int) {
	for range chunks {
		l.Append(false, make([]byte, unit-chunkOverheadBytes))
	}
}

// startWriter returns a function that says how many chunks are written once the writer can go no further.
func startWriter(l *Log, chunks int) func() int64 {
	var written atomic.Int64
	go func() {
		defer l.Close()
		for range chunks {
			write(l, 1)
			written.Add(1)
		}
	}()
	return func() int64 {
		synctest.Wait()
		return written.Load()
	}
}

func expectChunks(t *testing.T, r *Reader, first, last uint64) {
	t.Helper()
	for seq := first; seq <= last; seq++ {
		if chunk, err := r.Next(t.Context()); err != nil || chunk.Seq != seq {
			t.Fatalf("got chunk %d, %v; want %d", chunk.Seq, err, seq)
		}
	}
}

func TestSlowestReaderHoldsTheWriterBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewPool(limits).NewLog()
		slow, _ := l.Follow(0)
		fast, _ := l.Follow(0)
		written := startWriter(l, 50)
		for seq := uint64(1); seq <= 50; seq++ {
			expectChunks(t, fast, seq, seq)
			time.Sleep(time.Hour)
			if got, want := written(), min(int64(seq)+3, 50); got != want {
				t.Fatalf("%d chunks are written before chunk %d is read, want %d", got, seq, want)
			}
			expectChunks(t, slow, seq, seq)
		}
		if _, err := slow.Next(t.Context()); !errors.Is(err, io.EOF) {
			t.Errorf("the end gave %v", err)
		}
	})
}

func TestWriterWaitsOnlyAWhileForAnAbsentReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewPool(limits).NewLog()
		written := startWriter(l, 50)
		time.Sleep(limits.Linger - 1)
		r, _ := l.Follow(0)
		expectChunks(t, r, 1, 20)
		r.Close()

		time.Sleep(limits.Linger - 1)
		r, from := l.Follow(18) // two chunks were lost on their way
		if from != 18 || written() != 24 {
			t.Fatalf("resumed from %d, with %d written", from, written())
		}
		expectChunks(t, r, 19, 21)
		r.Close()

		time.Sleep(limits.Linger)
		if got := written(); got != 50 {
			t.Fatalf("%d chunks are written", got)
		}
		if r, from = l.Follow(21); from != 40 {
			t.Fatalf("resumed from %d, want a gap up to 40", from)
		}
		expectChunks(t, r, 41, 50)
	})
}

func TestFullPoolDropsFinishedOutputFirstThenTheLargest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(limits)
		small, large, finished := pool.NewLog(), pool.NewLog(), pool.NewLog()
		time.Sleep(2 * limits.Linger)
		write(finished, 3)
		finished.Close()
		write(large, 10)
		for _, step := range []struct {
			more int
			kept []int
		}{{4, []int{4, 10, 1}}, {3, []int{7, 8, 0}}} {
			write(small, step.more)
			if got := []int{len(small.chunks), len(large.chunks), len(finished.chunks)}; !slices.Equal(got, step.kept) {
				t.Errorf("kept %v, want %v", got, step.kept)
			}
		}
	})
}

func TestClosedReaderFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewPool(limits).NewLog()
		r, _ := l.Follow(0)
		r.Close()
		r.Close()
		write(l, 50) // drops what r would read next
		if _, err := r.Next(t.Context()); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
	})
}

// modelLog is all that was ever written to a log, and who follows it.
type modelLog struct {
	log              *Log
	written          []Chunk
	readers          []*modelReader
	closed, released bool
}

type modelReader struct {
	reader *Reader
	seq    uint64
}

func costOf(chunks []Chunk) (total int64) {
	for _, c := range chunks {
		total += c.cost()
	}
	return total
}

// unread is the cost of what the slowest reader has yet to read.
func (m *modelLog) unread() (most int64) {
	for _, r := range m.readers {
		most = max(most, costOf(m.written[r.seq:]))
	}
	return most
}

func (m *modelLog) append(t *rapid.T) {
	chunk := Chunk{Seq: uint64(len(m.written) + 1), Stderr: rapid.Bool().Draw(t, "stderr")}
	chunk.Data = bytes.Repeat([]byte{byte(chunk.Seq)}, rapid.IntRange(1, 3*unit).Draw(t, "size"))
	m.log.Append(chunk.Stderr, bytes.Clone(chunk.Data)) // a writer that is wrongly held back deadlocks the bubble
	m.written = append(m.written, chunk)
	if kept := costOf(m.log.chunks); kept > max(limits.LogBytes, m.unread()) {
		t.Fatalf("a log keeps %d bytes", kept)
	}
}

func (m *modelLog) follow(t *rapid.T) {
	last := uint64(len(m.written))
	after := rapid.Uint64Range(0, last+2).Draw(t, "after")
	want := last - uint64(len(m.log.chunks))
	if after > want && after <= last {
		want = after
	}
	reader, from := m.log.Follow(after)
	if from != want {
		t.Fatalf("Follow(%d) starts after %d, want %d", after, from, want)
	}
	m.readers = append(m.readers, &modelReader{reader, from})
}

func (m *modelLog) read(t *rapid.T, r *modelReader) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	got, err := r.reader.Next(ctx)
	want, wantErr := Chunk{}, context.DeadlineExceeded
	if r.seq < uint64(len(m.written)) {
		want, wantErr = m.written[r.seq], nil
		r.seq++
	} else if m.closed {
		wantErr = io.EOF
	}
	if !errors.Is(err, wantErr) || got.Seq != want.Seq || got.Stderr != want.Stderr || !bytes.Equal(got.Data, want.Data) {
		t.Fatalf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
	}
}

func TestPoolMatchesItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			pool := NewPool(limits)
			logs := []*modelLog{{log: pool.NewLog()}, {log: pool.NewLog()}, {log: pool.NewLog()}}
			outlastLinger := func() {
				time.Sleep(limits.Linger)
				synctest.Wait()
			}
			outlastLinger()
			checkPool := func() {
				var kept, unread int64
				for _, m := range logs {
					if !m.released {
						kept, unread = kept+costOf(m.log.chunks), unread+m.unread()
					}
				}
				if kept != pool.size || kept > max(limits.PoolBytes, unread) {
					t.Fatalf("the pool keeps %d bytes and counts %d, with %d unread", kept, pool.size, unread)
				}
			}
			for range 200 {
				m := logs[rapid.IntRange(0, len(logs)-1).Draw(t, "log")]
				switch action := rapid.IntRange(0, 19).Draw(t, "action"); {
				case action < 10 && !m.closed && m.unread() <= limits.AheadBytes:
					m.append(t)
					checkPool()
				case action < 14 && len(m.readers) > 0:
					m.read(t, rapid.SampledFrom(m.readers).Draw(t, "reader"))
				case action < 16 && len(m.readers) < 2:
					m.follow(t)
				case action < 18 && len(m.readers) > 0:
					m.readers[0].reader.Close()
					m.readers = m.readers[1:]
					outlastLinger()
				case action == 18 && len(m.written) > 12:
					m.log.Close()
					m.closed = true
				case m.closed:
					m.log.Release()
					m.released = true
				}
			}
		})
	})
}

func TestAChunkInUseIsNotOverwritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewPool(Limits{LogBytes: unit, PoolBytes: unit, AheadBytes: 3 * unit}).NewLog()
		r, _ := l.Follow(0)
		piece := func(n int) []byte { return bytes.Repeat([]byte{byte(n)}, unit-chunkOverheadBytes) }
		l.Append(false, piece(0))
		l.Append(false, piece(1))
		for n := 0; n < 20; n += 2 {
			_, _ = r.Next(t.Context())
			chunk, err := r.Next(t.Context())
			l.Append(false, piece(n+2))
			l.Append(false, piece(n+3))
			if err != nil || !bytes.Equal(chunk.Data, piece(n+1)) {
				t.Fatalf("chunk %d holds %v, %v", chunk.Seq, chunk.Data, err)
			}
		}
	})
}
