package output

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestATailIsTheEndOfWhatWasWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kept := rapid.Int64Range(100, 2000).Draw(t, "kept")
		log := NewPool(Limits{LogBytes: kept, PoolBytes: kept, AheadBytes: 1 << 20}).NewLog()
		var written, shown []byte
		for _, data := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 30), 0, 30).Draw(t, "writes") {
			log.Append(false, data)
			written = append(written, data...)
		}
		maxBytes, maxChunks := rapid.IntRange(1, 300).Draw(t, "bytes"), rapid.IntRange(1, 30).Draw(t, "chunks")
		chunks, skipped, _ := log.Tail(maxBytes, maxChunks)
		for _, chunk := range chunks {
			shown = append(shown, chunk.Data...)
		}
		if !bytes.HasSuffix(written, shown) || len(shown) > maxBytes || len(chunks) > maxChunks || skipped != (len(shown) < len(written)) {
			t.Fatalf("of %d bytes the tail has %d in %d chunks, and skipped is %t", len(written), len(shown), len(chunks), skipped)
		} else if len(written) > 0 && len(shown) == 0 {
			t.Fatal("the tail is empty")
		}
	})
}
