package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/bench"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

var benchPercent = flag.Int("bench.percent", 100, "shrinks the turns and the sizes of BenchmarkTargets, for a quick look")

func scaled(n int) int { return max(1, n**benchPercent/100) }

// BenchmarkTargets compares hutch with baselines, and prints the table of docs/performance.md. Each part counts its own turns,
// so it needs -benchtime 1x. A missed target is a row like any other.
func BenchmarkTargets(b *testing.B) {
	testhost.Require(b)
	var table targetTable
	for _, part := range []struct {
		name    string
		compare func(*testing.B) []comparison
	}{
		{"Hit", comparePoolHit},
		{"MissOnGVisor", compareMissOnGVisor},
		{"MissOnQEMU", compareMissOnQEMU},
		{"Echo", compareEcho},
		{"Code", compareCode},
		{"Streams", compareStreams},
		{"Fork", compareFork},
		{"Snapshot", compareSnapshots},
		{"Memory", compareIdleMemory},
		{"Crowd", compareCrowds},
		{"Listing", compareListings},
		{"Burst", compareBursts},
	} {
		b.Run(part.name, func(b *testing.B) {
			began := time.Now()
			for i, row := range part.compare(b) {
				table = append(table, row)
				b.ReportMetric(row.ratio(), strings.Repeat("next-", i)+"ratio")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds(), "s")
		})
	}
	b.Run("HutchBench", func(b *testing.B) {
		h := ownHost(b, testhost.Data(b), "--runtime", "gvisor")
		command := h.overHTTP(b, "bench", "--runs", strconv.Itoa(scaled(8)), "--concurrency", "4")
		command.Stdout = os.Stdout
		fmt.Println()
		check(b, command.Run())
		b.ReportMetric(0, "ns/op")
	})
	fmt.Printf("\n%s\n\n%s\n", describeHardware(), table)
}

// comparison is a row of the table. It has one of atMost and atLeast.
type comparison struct {
	measure, baseline, unit string
	ours, theirs            []float64
	atMost, atLeast         float64
	// ourNote and theirNote follow the figures.
	ourNote, theirNote string
	// spoiled misses the target whatever the ratio.
	spoiled bool
}

func (c comparison) ratio() float64 { return bench.Median(c.ours) / bench.Median(c.theirs) }

// inTurns takes a sample of each side in turn, on a quiet host.
func (c comparison) inTurns(b *testing.B, turns int, ours, theirs func() float64) comparison {
	for range scaled(turns) {
		awaitQuiet(b)
		c.ours = append(c.ours, ours())
		awaitQuiet(b)
		c.theirs = append(c.theirs, theirs())
	}
	return c
}

type targetTable []comparison

func (t targetTable) String() string {
	var text strings.Builder
	text.WriteString("| Measure | hutch | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|\n")
	for _, c := range t {
		bound, met := "at most", c.ratio() <= c.atMost
		if c.atLeast != 0 {
			bound, met = "at least", c.ratio() >= c.atLeast
		}
		fmt.Fprintf(&text, "| %s | %s %s%s | %s: %s %s%s | %.2f | %s %g | %s |\n",
			c.measure, bench.Figure(bench.Median(c.ours)), c.unit, c.ourNote, c.baseline, bench.Figure(bench.Median(c.theirs)), c.unit, c.theirNote,
			c.ratio(), bound, cmp.Or(c.atMost, c.atLeast), map[bool]string{true: "yes", false: "**no**"}[met && !c.spoiled])
	}
	return text.String()
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }
