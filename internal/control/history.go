package control

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/node"
)

const (
	sampleInterval = 10 * time.Second
	maxSamples     = int(time.Hour / sampleInterval)
	// minCPUInterval has enough of the kernel's ticks to give a share of.
	minCPUInterval = time.Second
)

// levels are the host's at one moment.
type levels struct {
	at             time.Time
	cpu            node.CPUTicks
	running        int
	committedBytes int64
}

// history is the host's last hour. It is safe for concurrent use.
type history struct {
	mu    sync.Mutex
	ended []apiv1.HostSample
	// The rest are of the interval under way.
	began    levels
	creates  []time.Duration
	poolHits int
}

func (h *history) noteCreate(took time.Duration, fromPool bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.creates = append(h.creates, took); fromPool {
		h.poolHits++
	}
}

// turn ends the interval under way, and begins the next.
func (h *history) turn(now levels) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = append(h.ended, h.sample(now))
	h.ended = h.ended[max(0, len(h.ended)-(maxSamples-1)):]
	h.began, h.creates, h.poolHits = now, nil, 0
}

func (h *history) list(now levels) []apiv1.HostSample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append(slices.Clone(h.ended), h.sample(now))
}

// sample needs the lock.
func (h *history) sample(now levels) apiv1.HostSample {
	s := apiv1.HostSample{
		At: h.began.at.UTC().Truncate(time.Second), Creates: len(h.creates), PoolHits: h.poolHits,
		Running: now.running, MemoryCommittedBytes: now.committedBytes,
	}
	if slices.Sort(h.creates); len(h.creates) > 0 {
		s.CreateP50MS, s.CreateP95MS = percentileMS(h.creates, 50), percentileMS(h.creates, 95)
	}
	if all := now.cpu.All - h.began.cpu.All; now.at.Sub(h.began.at) < minCPUInterval && len(h.ended) > 0 {
		s.CPUPercent = h.ended[len(h.ended)-1].CPUPercent
	} else if all > 0 {
		// The kernel's count of idle time can go back.
		s.CPUPercent = min(max(0, math.Round(1000*float64(now.cpu.Busy-h.began.cpu.Busy)/float64(all))/10), 100)
	}
	return s
}

// percentileMS goes by the nearest rank.
func percentileMS(sorted []time.Duration, percent int) float64 {
	return float64(sorted[(len(sorted)*percent+99)/100-1].Microseconds()) / 1000
}
