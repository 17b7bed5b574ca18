package node

import (
	"slices"
	"time"
)

const (
	// burstWindow is about as long as a pool takes to make up for a few claims.
	burstWindow = time.Second
	// demandHalfLife is also how long a pool lasts after a single create.
	demandHalfLife = 10 * time.Minute
	maxSpares      = 64
)

// demand says how many spares a pool should have: as many as the largest burst of creates, which counts for less as it ages.
type demand struct {
	recent []time.Time
	peak   int
	peakAt time.Time
}

func (d *demand) note(now time.Time) {
	d.recent = append(slices.DeleteFunc(d.recent, func(at time.Time) bool { return now.Sub(at) > burstWindow }), now)
	d.recent = d.recent[max(0, len(d.recent)-maxSpares):]
	if len(d.recent) >= d.wanted(now) {
		d.peak, d.peakAt = len(d.recent), now
	}
}

func (d *demand) wanted(now time.Time) int { return d.peak >> (now.Sub(d.peakAt) / demandHalfLife) }
