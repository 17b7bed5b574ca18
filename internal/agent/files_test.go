package agent

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

func TestGlobs(t *testing.T) {
	for _, test := range []struct {
		glob, name string
		want       bool
	}{
		{"*.go", "a/b/c.go", true}, {"*.go", "c.gox", false}, {"build/", "a/build/x", true}, {"/build", "a/build", false},
		{"src/*.go", "src/a/b.go", false}, {"src/**/*.go", "src/b.go", true}, {"**/a/b", "a/a/a/b", true}, {"*", "", false},
	} {
		if got := matchAny([]string{test.glob}, test.name); got != test.want {
			t.Errorf("%q on %q: got %t", test.glob, test.name, got)
		}
	}
	var slowly func(globs, names []string) bool
	slowly = func(globs, names []string) bool {
		if len(globs) > 0 && globs[0] == "**" {
			return slowly(globs[1:], names) || len(names) > 0 && slowly(globs, names[1:])
		}
		return len(globs) == 0 || len(names) > 0 && matchName(globs[0], names[0]) && slowly(globs[1:], names[1:])
	}
	rapid.Check(t, func(t *rapid.T) {
		globs := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "**"}), 0, 6).Draw(t, "globs")
		names := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 0, 6).Draw(t, "names")
		if got := matchStart(globs, names); got != slowly(globs, names) {
			t.Fatalf("got %t", got)
		}
	})
}

func TestAChangeIsMadeOnceInAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes ledger
		var outcomes []string
		change := func() error {
			time.Sleep(time.Second)
			if outcomes = append(outcomes, "made"); len(outcomes) == 1 {
				outcomes[0] = "failed"
				return errors.New("failed")
			}
			return nil
		}
		for _, want := range []string{"failed made", "failed made made"} {
			var twins sync.WaitGroup
			for range 5 {
				twins.Go(func() { _ = changes.once("name", change) })
			}
			twins.Wait()
			if got := strings.Join(outcomes, " "); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			time.Sleep(onceWindow + time.Second)
		}
	})
}

func TestATrackerSaysWhatItHasForgotten(t *testing.T) {
	tracked := newTracker(wire.Tracking{Roots: []string{"/"}})
	touch := func(i int) {
		tracked.record(wire.FileEvent{Path: "/" + strconv.Itoa(i), Kind: wire.FileCreated}, false)
	}
	touch(0)
	first, _ := tracked.since(wire.Cursor{}, 0)
	for i := range wire.MaxListed {
		touch(i + 1)
	}
	for name, test := range map[string]struct {
		after      wire.Cursor
		overflowed bool
	}{
		"from the start":        {wire.Cursor{}, true},
		"after what was lost":   {first.Cursor, false},
		"from another tracking": {wire.Cursor{ObservedUnixNano: 1, Seq: 5}, true},
	} {
		state, found := tracked.since(test.after, 0)
		if state.Overflowed != test.overflowed || len(found) != wire.MaxListed || found[0].Path != "/1" {
			t.Errorf("%s: got %+v and %d paths", name, state, len(found))
		}
	}
}
