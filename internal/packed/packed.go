// Package packed is the binary form of a command's stream, which spares bulk data base64 and JSON. The server and the Go
// client share it, and docs/api.md describes it.
package packed

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// MediaType asks for a series of records, and names a reply that is one.
const MediaType = "application/vnd.hutch.events"

// Kind says what a record holds.
type Kind byte

// The kinds.
const (
	Event     Kind = 1 // an event's JSON
	Stdout    Kind = 2
	Stderr    Kind = 3
	Input     Kind = 4
	KeepAlive Kind = 5
)

// HeaderBytes is the length of a record's kind, number and length.
const HeaderBytes = 1 + 8 + 4

// ErrMalformed is a fault of the sender, and not of the connection.
var ErrMalformed = errors.New("a malformed record")

// Record is the unit of a stream.
type Record struct {
	Kind Kind
	Seq  uint64
	Data []byte
}

// AppendHeader appends what comes before the record's data.
func (r Record) AppendHeader(to []byte) []byte {
	to = binary.BigEndian.AppendUint64(append(to, byte(r.Kind)), r.Seq)
	return binary.BigEndian.AppendUint32(to, uint32(len(r.Data)))
}

// Append appends the whole record.
func (r Record) Append(to []byte) []byte { return append(r.AppendHeader(to), r.Data...) }

// Read reads one record of up to maxBytes of data, into buffer if that has room. It gives io.EOF only between records, and
// never a record that was cut short.
func Read(from io.Reader, buffer []byte, maxBytes int) (Record, error) {
	var header [HeaderBytes]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return Record{}, err
	}
	kind, size := Kind(header[0]), binary.BigEndian.Uint32(header[9:])
	if kind < Event || kind > KeepAlive {
		return Record{}, fmt.Errorf("%w: its kind is %d", ErrMalformed, kind)
	} else if int64(size) > int64(maxBytes) {
		return Record{}, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrMalformed, size, maxBytes)
	}
	data := slices.Grow(buffer[:0], int(size))[:size]
	if _, err := io.ReadFull(from, data); err == io.EOF {
		return Record{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return Record{}, err
	}
	return Record{kind, binary.BigEndian.Uint64(header[1:]), data}, nil
}

// ReadOnly is Read for a message that must hold one record and no more.
func ReadOnly(message io.Reader, buffer []byte, maxBytes int) (Record, error) {
	record, err := Read(message, buffer, maxBytes)
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // a connection that breaks gives these wrapped
		return Record{}, fmt.Errorf("%w: its message is too short", ErrMalformed)
	} else if err != nil {
		return Record{}, err
	}
	if _, err := io.ReadFull(message, make([]byte, 1)); err == nil {
		return Record{}, fmt.Errorf("%w: its message goes on after it", ErrMalformed)
	} else if err != io.EOF {
		return Record{}, err
	}
	return record, nil
}
