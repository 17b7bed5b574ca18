package wire

import (
	"errors"
	"io"
	"sync"
)

const (
	// SmallBytes is what a reader keeps while little arrives.
	SmallBytes = 4 << 10
	// BatchBytes is the data that is moved at a time while much does. On gVisor a system call costs as much as a copy of tens of KiB.
	BatchBytes = 4 * MaxDataBytes
)

// Bulk holds a batch with its headers and its usual share of escapes.
type Bulk [BatchBytes + 16<<10]byte

var bulks = sync.Pool{New: func() any { return new(Bulk) }}

// BorrowBulk gives one that may hold another call's bytes.
func BorrowBulk() *Bulk { return bulks.Get().(*Bulk) }

// Return ends its use.
func (b *Bulk) Return() { bulks.Put(b) }

// intake reads into a small buffer, and into a bulk for as long as reads would fill that. The zero value is ready.
type intake struct {
	small []byte
	bulk  *Bulk
	last  int
}

// Read reads once. The data lasts until the next Read or Close.
func (in *intake) Read(from io.Reader) (data []byte, err error) {
	if in.small == nil {
		in.small = make([]byte, SmallBytes)
	}
	// Half, since escapes and headers make a full read come out short.
	if data = in.small; in.last < SmallBytes/2 {
		in.Close()
	} else {
		if in.bulk == nil {
			in.bulk = BorrowBulk()
		}
		data = in.bulk[:BatchBytes]
	}
	in.last, err = from.Read(data)
	return data[:in.last], err
}

// Close gives back what it has borrowed.
func (in *intake) Close() {
	if in.bulk != nil {
		in.bulk.Return()
		in.bulk = nil
	}
}

// FrameReader is ReadFrame without a buffer for each frame.
type FrameReader struct {
	// ReadsAhead lets it take a batch at a time, from the first large frame on. The stream can then be read in no other way.
	ReadsAhead bool

	from   io.Reader
	buffer []byte
	unread []byte // within buffer
}

// NewFrameReader returns one that has no buffer yet.
func NewFrameReader(from io.Reader) *FrameReader { return &FrameReader{from: from} }

// Ready reports whether Next has no need to read.
func (r *FrameReader) Ready() bool {
	if len(r.unread) < headerLen {
		return false
	}
	_, size, err := parseHeader(r.unread)
	return err != nil || len(r.unread) >= headerLen+size
}

// NextKind needs Ready.
func (r *FrameReader) NextKind() Kind { return Kind(r.unread[0]) }

// Next gives a frame whose payload lasts until the next call. After an error there is none.
func (r *FrameReader) Next() (Frame, error) {
	if err := r.fill(headerLen); err != nil {
		return Frame{}, err
	}
	f, size, err := parseHeader(r.unread)
	if err != nil {
		return Frame{}, err
	}
	if r.ReadsAhead && size == MaxDataBytes && len(r.buffer) < len(Bulk{}) {
		r.moveTo(make([]byte, len(Bulk{})))
	}
	if err := r.fill(headerLen + size); err != nil {
		return Frame{}, err
	}
	f.Payload, r.unread = r.unread[headerLen:headerLen+size:headerLen+size], r.unread[headerLen+size:]
	if size > MaxDataBytes && len(r.unread) == 0 {
		r.buffer, r.unread = nil, nil // a large message is rare
	}
	return f, nil
}

func (r *FrameReader) moveTo(buffer []byte) {
	r.buffer, r.unread = buffer, buffer[:copy(buffer, r.unread)]
}

// fill waits until that many bytes are unread.
func (r *FrameReader) fill(need int) error {
	have := len(r.unread)
	if have >= need {
		return nil
	}
	if len(r.buffer) < need {
		r.moveTo(make([]byte, need))
	} else {
		r.moveTo(r.buffer)
	}
	room := r.buffer[have:need]
	if r.ReadsAhead {
		room = r.buffer[have:]
	}
	n, err := io.ReadAtLeast(r.from, room, need-have)
	if r.unread = r.buffer[:have+n]; have > 0 && errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
