package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Kind says what a frame holds.
type Kind byte

// The kinds.
const (
	KindRequest   Kind = 1 // JSON Request
	KindReply     Kind = 2 // JSON Reply
	KindStdout    Kind = 3 // bytes; Seq numbers them, from 1, together with KindStderr
	KindStderr    Kind = 4
	KindGap       Kind = 5 // the output that was asked for is not there; what follows comes after Seq
	KindExit      Kind = 6 // JSON Exit; the last frame of an attach
	KindHeartbeat Kind = 7 // nothing: the process is quiet and the agent alive
	KindData      Kind = 8 // bytes of a file or of standard input
	KindEnd       Kind = 9 // the end of KindData; without it the data was cut short
)

const (
	headerLen = 1 + 8 + 4 // kind, sequence number, length

	// MaxDataBytes bounds a frame of output or data.
	MaxDataBytes = 64 << 10
	// maxMessageBytes bounds a frame of JSON. It holds the largest argv and environments with every byte escaped.
	maxMessageBytes = 4 << 20
)

// Frame is the unit of a stream.
type Frame struct {
	Kind    Kind
	Seq     uint64
	Payload []byte
}

func (k Kind) maxPayload() uint32 {
	switch k {
	case KindRequest, KindReply:
		return maxMessageBytes
	default:
		return MaxDataBytes
	}
}

// WriteFrame sends a frame in one write. It fails with errs.TooLarge rather than send one that ReadFrame refuses.
func WriteFrame(w io.Writer, f Frame) error {
	if limit := int(f.Kind.maxPayload()); len(f.Payload) > limit {
		return errs.New(errs.TooLarge, "a message of %d bytes is over the sandbox's limit of %d", len(f.Payload), limit)
	}
	var buf []byte
	if len(f.Payload) > SmallBytes {
		bulk := BorrowBulk()
		defer bulk.Return()
		buf = bulk[:0]
	}
	_, err := w.Write(f.Append(slices.Grow(buf, headerLen+len(f.Payload))))
	return err
}

// Append appends a frame whose payload is within its limit.
func (f Frame) Append(to []byte) []byte {
	to = binary.BigEndian.AppendUint64(append(to, byte(f.Kind)), f.Seq)
	return append(binary.BigEndian.AppendUint32(to, uint32(len(f.Payload))), f.Payload...)
}

func parseHeader(header []byte) (f Frame, size int, err error) {
	f = Frame{Kind: Kind(header[0]), Seq: binary.BigEndian.Uint64(header[1:])}
	claimed := binary.BigEndian.Uint32(header[9:])
	if claimed > f.Kind.maxPayload() {
		return Frame{}, 0, fmt.Errorf("a frame of kind %d has %d bytes, over its limit", f.Kind, claimed)
	}
	return f, int(claimed), nil
}

// ReadFrame receives a frame, and refuses an oversized one before it allocates. It gives io.EOF only between frames.
func ReadFrame(r io.Reader) (Frame, error) {
	var header [headerLen]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Frame{}, err
	}
	f, size, err := parseHeader(header[:])
	if err != nil {
		return Frame{}, err
	}
	f.Payload = make([]byte, size)
	if _, err := io.ReadFull(r, f.Payload); err == io.EOF {
		return Frame{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return Frame{}, err
	}
	return f, nil
}

// WriteMessage sends a value as a frame of JSON.
func WriteMessage(w io.Writer, kind Kind, message any) error {
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return WriteFrame(w, Frame{Kind: kind, Payload: payload})
}

// ReadMessage receives a frame of JSON, which must be of that kind.
func ReadMessage(r io.Reader, kind Kind, message any) error {
	f, err := ReadFrame(r)
	if err != nil {
		return err
	}
	if f.Kind != kind {
		return fmt.Errorf("got a frame of kind %d, not %d", f.Kind, kind)
	}
	return json.Unmarshal(f.Payload, message)
}

// SendData sends all of data as KindData frames, and then KindEnd.
func SendData(w io.Writer, data io.Reader) error {
	var in intake
	defer in.Close()
	for {
		piece, err := in.Read(data)
		if err := WriteData(w, piece); err != nil {
			return err
		}
		if err == io.EOF { //nolint:errorlint // a source that was cut short may wrap it
			return WriteFrame(w, Frame{Kind: KindEnd})
		} else if err != nil {
			return err
		}
	}
}

// WriteData sends data as KindData frames, several to a write.
func WriteData(w io.Writer, data []byte) error {
	if len(data) == 0 {
		return nil
	} else if len(data) <= MaxDataBytes {
		return WriteFrame(w, Frame{Kind: KindData, Payload: data})
	}
	bulk := BorrowBulk()
	defer bulk.Return()
	for batch := range slices.Chunk(data, BatchBytes) {
		frames := bulk[:0]
		for payload := range slices.Chunk(batch, MaxDataBytes) {
			frames = Frame{Kind: KindData, Payload: payload}.Append(frames)
		}
		if _, err := w.Write(frames); err != nil {
			return err
		}
	}
	return nil
}

// ReceiveData copies what SendData sent to w. It succeeds only if all of it arrived.
func ReceiveData(w io.Writer, r io.Reader) error {
	for frames := NewFrameReader(r); ; {
		f, err := frames.Next()
		switch {
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		case err != nil:
			return err
		case f.Kind == KindEnd:
			return nil
		case f.Kind != KindData:
			return fmt.Errorf("got a frame of kind %d amid data", f.Kind)
		}
		if _, err := w.Write(f.Payload); err != nil {
			return err
		}
	}
}
