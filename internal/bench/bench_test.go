package bench

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

func TestPercentiles(t *testing.T) {
	upTo := func(n int) (values []float64) {
		for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(n) {
			values = append(values, float64(i+1))
		}
		return values
	}
	for _, c := range []struct {
		samples int
		isRate  bool
		want    Percentiles
	}{
		{1, false, Percentiles{1, 1, 1}},
		{2, false, Percentiles{1, 2, 2}},
		{5, false, Percentiles{3, 5, 5}},
		{20, false, Percentiles{10, 19, 20}},
		{100, false, Percentiles{50, 95, 99}},
		{101, false, Percentiles{51, 96, 100}},
		{100, true, Percentiles{51, 6, 2}},
	} {
		values := upTo(c.samples)
		if got := *summarize(values, c.isRate); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
		if !slices.Equal(values, upTo(c.samples)) {
			t.Errorf("%+v: the samples were reordered", c)
		}
	}
	if got := summarize(nil, false); got != nil {
		t.Errorf("no samples gave %v", got)
	}
}

func TestFigure(t *testing.T) {
	for value, want := range map[float64]string{0: "0.00", 0.456: "0.46", 9.994: "9.99", 9.996: "10.0", 99.96: "100", 12345.6: "12346"} {
		if got := Figure(value); got != want {
			t.Errorf("%v: got %s, want %s", value, got, want)
		}
	}
}

func TestStages(t *testing.T) {
	var creates [][]Stage
	for _, header := range []string{
		"record;dur=1, restore;dur=100",
		`record; dur=1.5,restore;desc="x";dur=300, record;dur=1.5, proxy;desc=hit, odd;dur=NaN, odd;dur=x`,
		"",
		"boot;dur=4000, record;dur=9, restore;dur=200",
	} {
		creates = append(creates, parseTiming(header))
	}
	if got, want := medianStages(creates), []Stage{{"record", 3}, {"restore", 200}, {"boot", 4000}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFiller(t *testing.T) {
	if got, err := io.ReadAll(Filler(100_003)); err != nil || len(got) != 100_003 || bytes.IndexByte(got, 0) >= 0 {
		t.Errorf("%d bytes, with a zero at %d: %v", len(got), bytes.IndexByte(got, 0), err)
	}
}

func TestHitsAreKeptApartFromMisses(t *testing.T) {
	for name, c := range map[string]struct {
		isHit   func(nth int64) bool
		samples int
		note    string
	}{
		"after the first": {func(nth int64) bool { return nth > 1 }, 4, ""},
		"every third":     {func(nth int64) bool { return nth%3 == 0 }, 2, "5 more missed"},
		"never":           {func(int64) bool { return false }, 0, "pools are off"},
	} {
		var creates atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			hit := r.Method == http.MethodPost && c.isHit(creates.Add(1))
			w.Header().Set("Server-Timing", map[bool]string{true: "claim;dur=2", false: "restore;dur=90"}[hit])
			fmt.Fprintf(w, `{"sandbox_id":"s","operation":{"state":"succeeded","completed_at":"2026-01-01T00:00:00Z","result":{"from_pool":%t}}}`, hit)
		}))
		defer server.Close()
		s, err := Open(Target{URL: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		rows := plan(Options{Runs: 4, Concurrency: 1, Only: []string{"create"}})
		got := rows[len(rows)-1].run(t.Context(), s)
		if got.Pool != Hit || got.Samples != c.samples || got.Failed || !strings.Contains(got.Note, c.note) || (got.Note == "") != (c.note == "") ||
			c.samples > 0 && !slices.Equal(got.Stages, []Stage{{"claim", 2}}) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
