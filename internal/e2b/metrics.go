package e2b

import (
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// A sample is taken only when metrics are asked for, so that an idle sandbox stays idle.
const (
	maxSamples, maxSampled = 360, 1024
	minSampleInterval      = time.Second
)

type sample struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       uint64    `json:"memUsed"`
	MemTotal      int       `json:"memTotal"`
	MemCache      uint64    `json:"memCache"`
	DiskUsed      uint64    `json:"diskUsed"`
	DiskTotal     int       `json:"diskTotal"`

	cpuTime time.Duration
}

// sampleSet has the latest of the sandboxes that were last asked about. The zero value is ready.
type sampleSet struct {
	mu        sync.Mutex
	bySandbox map[string][]sample
}

func (set *sampleSet) add(sandbox control.Sandbox, stats control.Stats) {
	set.mu.Lock()
	defer set.mu.Unlock()
	now, samples := time.Now().UTC(), set.bySandbox[sandbox.ID]
	before := sample{Timestamp: sandbox.CreatedAt}
	switch {
	case len(samples) > 0:
		if before = samples[len(samples)-1]; now.Sub(before.Timestamp) < minSampleInterval {
			return
		}
	case set.bySandbox == nil:
		set.bySandbox = map[string][]sample{}
	case len(set.bySandbox) >= maxSampled:
		latest := func(id string) time.Time { return set.bySandbox[id][len(set.bySandbox[id])-1].Timestamp }
		delete(set.bySandbox, slices.MinFunc(slices.Collect(maps.Keys(set.bySandbox)), func(a, b string) int { return latest(a).Compare(latest(b)) }))
	}
	size := sandbox.Size
	share := (stats.CPUTime - before.cpuTime).Seconds() / max(now.Sub(before.Timestamp), minSampleInterval).Seconds() / float64(size.VCPU)
	set.bySandbox[sandbox.ID] = append(samples[max(len(samples)+1-maxSamples, 0):], sample{
		now, now.Unix(), size.VCPU, math.Round(min(max(share, 0), 1)*10000) / 100,
		stats.MemoryBytes, size.MemoryMiB << 20, stats.CachedBytes, stats.DiskBytes, size.DiskMiB << 20, stats.CPUTime,
	})
}

func (set *sampleSet) between(sandbox string, start, end int64) []sample {
	set.mu.Lock()
	defer set.mu.Unlock()
	// A client rounds its own "now" down to a second, and the sample that it causes may fall into the next.
	outside := func(s sample) bool { return s.TimestampUnix < start || s.TimestampUnix-1 > end }
	return slices.DeleteFunc(append([]sample{}, set.bySandbox[sandbox]...), outside)
}

func getMetrics(c *call) error {
	bounds := map[string]int64{"start": 0, "end": math.MaxInt64}
	for name := range bounds {
		if text := c.r.URL.Query().Get(name); text != "" {
			var err error
			if bounds[name], err = strconv.ParseInt(text, 10, 64); err != nil {
				return errs.Field(name, "must be in whole seconds since 1970")
			}
		}
	}
	if sandbox, stats, err := c.Control.Stats(c.ctx, c.sandbox); err == nil {
		c.samples.add(sandbox, stats)
	} else if !isNotRunning(err) {
		return err
	}
	return c.reply(http.StatusOK, c.samples.between(c.sandbox, bounds["start"], bounds["end"]))
}
