package packed

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"
)

const limit = 16

// What is read is what was there, within the limit, and a stream ends quietly only between records.
func FuzzRead(f *testing.F) {
	two := Record{Kind: KeepAlive}.Append(Record{Stdout, 7, []byte("data")}.Append(nil))
	for cut := range len(two) + 1 {
		f.Add(two[:cut])
	}
	f.Add(Record{Input, 1, make([]byte, limit+1)}.Append(nil))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var again, buffer []byte
		for from := iotest.HalfReader(bytes.NewReader(stream)); ; {
			record, err := Read(from, buffer, limit)
			if err != nil {
				if !bytes.HasPrefix(stream, again) || errors.Is(err, io.EOF) != (len(again) == len(stream)) {
					t.Errorf("read %q, and then %v", again, err)
				}
				return
			} else if len(record.Data) > limit {
				t.Fatalf("a record has %d bytes", len(record.Data))
			}
			again, buffer = record.Append(again), record.Data
		}
	})
}

func TestAMessageHoldsOneRecord(t *testing.T) {
	const whole = "\x04\x00\x00\x00\x00\x00\x00\x01\x02\x00\x00\x00\x02hi"
	if got, err := ReadOnly(bytes.NewBufferString(whole), nil, limit); err != nil || got.Kind != Input || got.Seq != 258 || string(got.Data) != "hi" {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, message := range []string{"", whole[:5], whole[:len(whole)-1], whole + "!", "\x09" + whole[1:], whole[:9] + "\xff\xff\xff\xff"} {
		if _, err := ReadOnly(bytes.NewBufferString(message), nil, limit); !errors.Is(err, ErrMalformed) {
			t.Errorf("%q gave %v", message, err)
		}
	}
}
