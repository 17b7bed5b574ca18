package guest

import (
	"bytes"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

func FuzzDecodeTail(f *testing.F) {
	f.Add([]byte("abc"), []byte{0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2})
	f.Add([]byte("abc"), []byte{0, 0, 0, 2})
	f.Add([]byte("abc"), []byte{0xff, 0xff, 0xff, 0xff})
	f.Add([]byte("abc"), []byte{0, 0, 3})
	f.Add([]byte("over the limit"), []byte{0, 0, 0, 14})
	f.Fuzz(func(t *testing.T, data, runs []byte) {
		const maxBytes = 8
		tail, err := decodeTail(&wire.Tail{Data: data, Runs: runs}, maxBytes)
		var joined []byte
		for _, piece := range tail.Pieces {
			joined = append(joined, piece.Data...)
		}
		if err == nil && (!bytes.Equal(joined, data) || len(joined) > maxBytes) {
			t.Errorf("%q became %q", data, joined)
		}
	})
}
