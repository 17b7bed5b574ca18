package control

import (
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestTheHistoryKeepsAnHourAndShowsTheIntervalUnderWay(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	after := func(intervals int) levels {
		return levels{start.Add(time.Duration(intervals) * sampleInterval), node.CPUTicks{Busy: 500 * int64(intervals), All: 2000 * int64(intervals)}, intervals, 7}
	}
	h := history{began: after(0)}
	for i := 1; i <= 1000; i++ {
		h.noteCreate(time.Hour, true)
		h.turn(after(i))
	}
	if idle := h.list(after(1000))[maxSamples-1]; idle != (apiv1.HostSample{At: after(1000).at, Running: 1000, MemoryCommittedBytes: 7, CPUPercent: 25}) {
		t.Errorf("an interval that has just begun is %+v", idle)
	}
	for ms := 40; ms > 0; ms-- {
		h.noteCreate(time.Duration(ms)*time.Millisecond, ms <= 3)
	}
	samples := h.list(after(1001))
	want := apiv1.HostSample{
		At: after(1000).at, Creates: 40, PoolHits: 3, CreateP50MS: 20, CreateP95MS: 38, Running: 1001, MemoryCommittedBytes: 7, CPUPercent: 25,
	}
	if len(samples) != 360 || samples[0].At != after(641).at || samples[0].Creates != 1 || samples[359] != want {
		t.Errorf("%d samples, from %+v to %+v", len(samples), samples[0], samples[len(samples)-1])
	}
}

func TestTheCensusAgreesWithARecount(t *testing.T) {
	states := rapid.SampledFrom([]store.State{store.Creating, store.Running, store.Suspended, store.Deleted})
	rapid.Check(t, func(t *rapid.T) {
		c, model := &Control{entries: map[string]*entry{}}, map[string]censusKey{}
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			id, state := someNames.Draw(t, "id"), states.Draw(t, "state")
			switch e := c.entries[id]; {
			case e == nil:
				model[id] = censusKey{runtime.Kind{Name: someNames.Draw(t, "runtime")}, state}
				c.track(store.Sandbox{ID: id, Settings: store.Settings{Runtime: model[id].runtime}, Condition: store.Condition{State: state}})
			case rapid.Bool().Draw(t, "forget"):
				c.forget(e)
				delete(model, id)
			default:
				c.countAs(id, state)
				model[id] = censusKey{model[id].runtime, state}
			}
			want := census{}
			for _, key := range model {
				if key.state != store.Deleted {
					want[key]++
				}
			}
			if !maps.Equal(c.census, want) {
				t.Fatalf("got %v, want %v", c.census, want)
			}
		}
	})
}
