package node

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDemandFollowsBurstsAndFades(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var d demand
		now, largest := time.Unix(1e9, 0), 0
		if d.wanted(now) != 0 {
			t.Fatal("there is demand before any create")
		}
		for _, burst := range rapid.SliceOfN(rapid.IntRange(1, 2*maxSpares), 1, 8).Draw(t, "bursts") {
			now = now.Add(burstWindow + time.Duration(rapid.Int64Range(1, int64(time.Hour)).Draw(t, "gap")))
			for range burst {
				d.note(now)
			}
			largest = max(largest, burst)
			if got := d.wanted(now); got < min(burst, maxSpares) || got > min(largest, maxSpares) {
				t.Fatalf("%d are wanted after a burst of %d, the largest being %d", got, burst, largest)
			}
		}
		if got := d.wanted(now.Add(7 * demandHalfLife)); got != 0 {
			t.Fatalf("%d are still wanted", got)
		}
	})
}
