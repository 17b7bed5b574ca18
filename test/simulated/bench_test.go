package simulated

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fleet"
)

var percent = flag.Int("bench.percent", 100, "the size of the large cluster, and the length of the turns")

const (
	sandboxesPerNode = 100
	turns            = 10
	// tick is the unit of times in /proc.
	tick = 10 * time.Millisecond
)

// usage is processor time.
type usage struct{ replica, database time.Duration }

func (u usage) total() time.Duration { return u.replica + u.database }

// processorTime includes PostgreSQL's children, living or not.
func (c *crowd) processorTime() (used usage) {
	lock, err := os.ReadFile(filepath.Join(c.postgres.Dir, "data/postmaster.pid"))
	check(c.t, err)
	postmaster, _, _ := strings.Cut(string(lock), "\n")
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			continue // it has ended
		}
		pid, fields := filepath.Base(filepath.Dir(file)), strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
		var sum time.Duration
		for _, field := range fields[11:15] {
			ticks, err := strconv.Atoi(field)
			check(c.t, err)
			sum += time.Duration(ticks) * tick
		}
		if parent := fields[1]; pid == postmaster || parent == postmaster {
			used.database += sum
		} else if pid == strconv.Itoa(c.newest().process.Pid) {
			used.replica += sum
		}
	}
	return used
}

func (c *crowd) peakMemoryMB() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.newest().process.Pid))
	check(c.t, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	check(c.t, err)
	return kib * 1024 / 1e6
}

// meter adds up what a crowd's control plane has used during some periods.
type meter struct {
	usage
	elapsed time.Duration
	creates []time.Duration
}

func (m *meter) during(c *crowd, work func()) {
	before, began := c.processorTime(), time.Now()
	work()
	m.elapsed += time.Since(began)
	after := c.processorTime()
	m.replica, m.database = m.replica+after.replica-before.replica, m.database+after.database-before.database
}

// takeTurn leaves as many sandboxes as there were.
func (m *meter) takeTurn(c *crowd) {
	var ids []string
	m.during(c, func() {
		var times []time.Duration
		ids, times = c.createSome(max(10, *percent*3/2))
		m.creates = append(m.creates, times...)
	})
	c.deleteAll(ids)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func (m *meter) createMS(percentile int) float64 {
	return milliseconds(slices.Sorted(slices.Values(m.creates))[len(m.creates)*percentile/100])
}

func (m *meter) perCreateMS(used time.Duration) float64 {
	return milliseconds(used) / float64(len(m.creates))
}

func (m *meter) share(used time.Duration) float64 { return float64(used) / float64(m.elapsed) }

func (c *crowd) longestDoubt() (longest time.Duration) {
	for _, n := range c.nodes {
		n.locked(func() { longest = max(longest, n.longestDoubt) })
	}
	return longest
}

// BenchmarkCluster prints the table of docs/performance.md.
func BenchmarkCluster(b *testing.B) {
	var crowds [2]*crowd
	var busy, idle [2]meter
	var alone meter
	crowds[0] = newCrowd(b, 10, 10*sandboxesPerNode)
	for range turns / 2 {
		alone.takeTurn(crowds[0])
	}
	crowds[1] = newCrowd(b, 10**percent, 10**percent*sandboxesPerNode)
	for range turns {
		for i, c := range crowds {
			busy[i].takeTurn(c)
		}
	}
	// Each node takes one inventory in that time.
	idle[0].during(crowds[0], func() { idle[1].during(crowds[1], func() { time.Sleep(fleet.DefaultNodeTimeout) }) })

	fmt.Printf("\n| Simulated | 10 nodes, %d sandboxes | %d nodes, %d sandboxes | Ratio |\n|---|---|---|---|\n", crowds[0].sandboxes, len(crowds[1].nodes), crowds[1].sandboxes)
	row := func(name, unit string, of func(i int) float64) {
		fmt.Printf("| %s | %.3g%s | %.3g%s | %.2f |\n", name, of(0), unit, of(1), unit, of(1)/of(0))
	}
	row("A create, median", " ms", func(i int) float64 { return busy[i].createMS(50) })
	row("A create, p99", " ms", func(i int) float64 { return busy[i].createMS(99) })
	row("Processor time for each create, with the background", " ms", func(i int) float64 { return busy[i].perCreateMS(busy[i].total()) })
	row("Of that, PostgreSQL's", " ms", func(i int) float64 { return busy[i].perCreateMS(busy[i].database) })
	row("Without the background", " ms", func(i int) float64 {
		return busy[i].perCreateMS(busy[i].total() - time.Duration(idle[i].share(idle[i].total())*float64(busy[i].elapsed)))
	})
	row("The background: the replica, when idle", "% of a core", func(i int) float64 { return 100 * idle[i].share(idle[i].replica) })
	row("The background: PostgreSQL", "% of a core", func(i int) float64 { return 100 * idle[i].share(idle[i].database) })
	row("Takeover, until a create has succeeded", " s", func(i int) float64 { return crowds[i].untilServing.Seconds() })
	row("Takeover, until every sandbox is checked", " s", func(i int) float64 { return crowds[i].untilChecked.Seconds() })
	row("The slowest create meanwhile", " s", func(i int) float64 { return crowds[i].slowestCreate.Seconds() })
	row("The longest that a node went unconfirmed", " s", func(i int) float64 { return crowds[i].longestDoubt().Seconds() })
	row("The replica's peak memory", " MB", func(i int) float64 { return crowds[i].peakMemoryMB() })
	fmt.Printf("\nBefore the large cluster began, a create in the small one took %.3g ms, and %.3g ms of processor time.\n\n", alone.createMS(50), alone.perCreateMS(alone.total()))
	for _, c := range crowds {
		if c.checkWhole(); c.longestDoubt() > c.nodes[0].Lease {
			b.Errorf("a node went unconfirmed for %s, and a real one would have paused its sandboxes", c.longestDoubt())
		}
	}
}
