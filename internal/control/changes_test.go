package control

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"
)

func TestAFollowerMissesNoChangeUnlessItIsTold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var logs changeLogs
		_, changes, _ := logs.after("own", "")
		for round, amount := range rapid.SliceOfN(rapid.SampledFrom([]int{0, 1, 700, keptChanges, keptChanges + 1}), 1, 3).Draw(t, "amounts") {
			unseen := map[string]bool{}
			for i := range amount {
				id := fmt.Sprint(round, " ", i/20)
				unseen[id] = true
				logs.note("own", id)
			}
			logs.note("another", "theirs")
			var reset bool
			for more := true; more; {
				var ids map[string]bool
				ids, changes, _ = logs.after("own", changes.Cursor)
				if reset, more = reset || changes.Reset, len(ids) > 0; len(ids) > maxChangedSandboxes || ids["theirs"] {
					t.Fatalf("an answer has %d sandboxes, or another project's", len(ids))
				}
				for id := range ids {
					delete(unseen, id)
				}
			}
			if reset != (amount > keptChanges) || !reset && len(unseen) > 0 {
				t.Fatalf("of %d changes, %d sandboxes' were missed, and reset is %t", amount, len(unseen), reset)
			}
		}
		if _, later, _ := new(changeLogs).after("own", changes.Cursor); !later.Reset {
			t.Fatal("another server took the cursor")
		}
	})
}
