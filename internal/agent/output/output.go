// Package output keeps what commands write, so that a reader can follow it, leave, and resume where it was.
//
// A command never runs far ahead of a reader, so a reader loses nothing. Without a reader it runs freely, and its
// oldest output is dropped.
package output

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"
)

// chunkOverheadBytes is what a chunk costs beyond its data, so that one-byte writes are bounded too.
const chunkOverheadBytes = 64

// Limits bounds a Pool.
type Limits struct {
	// LogBytes is kept for one log. It must exceed what can be in flight to a client whose connection then breaks.
	LogBytes int64
	// PoolBytes is kept for all logs together, apart from what their readers have yet to read.
	PoolBytes int64
	// AheadBytes is how far a writer may run ahead of its slowest reader.
	AheadBytes int64
	// Linger is how long a log's last reader still holds the writer back after it has left.
	Linger time.Duration
}

// Chunk is one write.
type Chunk struct {
	Seq    uint64
	Stderr bool
	Data   []byte

	end int64 // the cost of the log's chunks up to and including this one
}

func (c Chunk) cost() int64 { return int64(len(c.Data)) + chunkOverheadBytes }

// Pool is the memory that all logs share.
type Pool struct {
	limits Limits

	mu   sync.Mutex // also guards every Log and Reader
	logs []*Log     // oldest first
	size int64
}

// NewPool returns an empty pool.
func NewPool(limits Limits) *Pool { return &Pool{limits: limits} }

// Log is the output of one command.
type Log struct {
	pool    *Pool
	chunks  []Chunk
	lastSeq uint64
	start   int64 // the cost of the dropped chunks
	end     int64 // the cost of all chunks
	spare   []byte
	closed  bool
	readers []*Reader
	changed chan struct{}
}

// NewLog adds a log. It waits for its first reader as for one that has just left.
func (p *Pool) NewLog() *Log {
	l := &Log{pool: p, changed: make(chan struct{})}
	p.mu.Lock()
	p.logs = append(p.logs, l)
	p.mu.Unlock()
	first, _ := l.Follow(0)
	first.Close()
	return l
}

// Append adds a copy of data, once no reader is too far behind.
func (l *Log) Append(stderr bool, data []byte) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	for l.end-l.slowest() > l.pool.limits.AheadBytes {
		_ = l.wait(context.Background())
	}
	l.lastSeq++
	chunk := Chunk{Seq: l.lastSeq, Stderr: stderr, Data: l.keep(data)}
	l.end += chunk.cost()
	l.pool.size += chunk.cost()
	chunk.end = l.end
	l.chunks = append(l.chunks, chunk)
	for l.size() > l.pool.limits.LogBytes && l.canDrop() {
		l.dropOldest()
	}
	l.pool.trim()
	l.notify()
}

// keep copies data, if it can into the memory of the chunk that was last dropped. That spares steady output the collector.
func (l *Log) keep(data []byte) []byte {
	spare := l.spare
	if l.spare = nil; len(data) > cap(spare) || len(data) < cap(spare)-cap(spare)/8 {
		spare = nil
	}
	return append(spare[:0], data...)
}

// LastSeq is the number of the latest chunk.
func (l *Log) LastSeq() uint64 {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.lastSeq
}

// Tail returns a copy of the latest chunks, of which the first may be cut. Unlike a reader, it has no effect on the writer.
func (l *Log) Tail(maxBytes, maxChunks int) (chunks []Chunk, skipped, closed bool) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	for _, chunk := range slices.Backward(l.chunks) {
		if maxBytes <= 0 || len(chunks) == maxChunks {
			break
		}
		skipped = len(chunk.Data) > maxBytes
		chunk.Data = slices.Clone(chunk.Data[max(0, len(chunk.Data)-maxBytes):])
		chunks, maxBytes = append(chunks, chunk), maxBytes-len(chunk.Data)
	}
	slices.Reverse(chunks)
	return chunks, skipped || uint64(len(chunks)) < l.lastSeq, l.closed
}

// Close marks the end of the output.
func (l *Log) Close() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.closed, l.spare = true, nil
	l.notify()
}

// Release takes a closed log out of the pool. A reader that still follows it can finish.
func (l *Log) Release() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if i := slices.Index(l.pool.logs, l); i >= 0 {
		l.pool.logs = slices.Delete(l.pool.logs, i, i+1)
		l.pool.size -= l.size()
	}
}

func (l *Log) size() int64 { return l.end - l.start }

func (l *Log) slowest() int64 {
	position := l.end
	for _, r := range l.readers {
		position = min(position, r.position)
	}
	return position
}

func (l *Log) canDrop() bool { return len(l.chunks) > 0 && l.chunks[0].end <= l.slowest() }

func (l *Log) dropOldest() {
	l.pool.size -= l.chunks[0].cost()
	l.start = l.chunks[0].end
	inUse := func(r *Reader) bool { return r.seq == l.chunks[0].Seq }
	if !l.closed && !slices.ContainsFunc(l.readers, inUse) {
		l.spare = l.chunks[0].Data
	}
	l.chunks[0] = Chunk{}
	l.chunks = l.chunks[1:]
}

// trim drops from finished commands first, the oldest of them first, and then from whichever holds most.
func (p *Pool) trim() {
	for p.size > p.limits.PoolBytes {
		var victim *Log
		for _, l := range p.logs {
			if !l.canDrop() {
				continue
			}
			if l.closed {
				victim = l
				break
			}
			if victim == nil || l.size() > victim.size() {
				victim = l
			}
		}
		if victim == nil {
			return
		}
		victim.dropOldest()
	}
}

func (l *Log) notify() {
	close(l.changed)
	l.changed = make(chan struct{})
}

// wait gives up the pool's lock until the log changes.
func (l *Log) wait(ctx context.Context) error {
	changed := l.changed
	l.pool.mu.Unlock()
	defer l.pool.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Reader follows a Log.
type Reader struct {
	log      *Log
	seq      uint64 // the last chunk read
	position int64  // that chunk's end
	left     bool
}

// Follow returns a reader of the chunks after afterSeq. If the log cannot go on from there, because chunks were
// dropped or never written, the reader starts at the oldest that it has, and from tells the sequence number before it.
func (l *Log) Follow(afterSeq uint64) (r *Reader, from uint64) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	r = &Reader{log: l, seq: l.droppedSeq(), position: l.start}
	if afterSeq > r.seq && afterSeq <= l.lastSeq {
		r.seq, r.position = afterSeq, l.chunks[afterSeq-r.seq-1].end
	}
	l.readers = append(slices.DeleteFunc(l.readers, func(old *Reader) bool { return old.left }), r)
	l.notify()
	return r, r.seq
}

func (l *Log) droppedSeq() uint64 { return l.lastSeq - uint64(len(l.chunks)) }

// Ready reports whether there is a chunk that Next would not wait for.
func (r *Reader) Ready() bool {
	r.log.pool.mu.Lock()
	defer r.log.pool.mu.Unlock()
	return r.seq < r.log.lastSeq
}

// Next waits for the next chunk, whose Data lasts until the next call or Close. It returns io.EOF after the last, and
// io.ErrClosedPipe after Close.
func (r *Reader) Next(ctx context.Context) (Chunk, error) {
	l := r.log
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	for r.seq == l.lastSeq && !r.left {
		if l.closed {
			return Chunk{}, io.EOF
		}
		if err := l.wait(ctx); err != nil {
			return Chunk{}, err
		}
	}
	if r.left {
		return Chunk{}, io.ErrClosedPipe
	}
	chunk := l.chunks[r.seq-l.droppedSeq()]
	r.seq, r.position = chunk.Seq, chunk.end
	l.notify()
	return chunk, nil
}

// Close leaves the log.
func (r *Reader) Close() {
	l := r.log
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	r.left = true
	if len(l.readers) > 1 || l.closed && r.seq == l.lastSeq {
		r.remove()
		return
	}
	time.AfterFunc(l.pool.limits.Linger, func() {
		l.pool.mu.Lock()
		defer l.pool.mu.Unlock()
		r.remove()
	})
}

func (r *Reader) remove() {
	r.log.readers = slices.DeleteFunc(r.log.readers, func(other *Reader) bool { return other == r })
	r.log.notify()
}
