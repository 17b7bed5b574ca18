package main

import (
	"sync"
	"sync/atomic"
	"time"
	_ "unsafe" // for go:linkname

	"gvisor.dev/gvisor/pkg/hostarch"
	_ "gvisor.dev/gvisor/pkg/sentry/platform/systrap"
)

// gVisor decides 2,500 times a second whether its threads should spin while they wait for each other, even in a sandbox that
// runs nothing. That takes 1.5% of a core, so that 200 idle sandboxes would fill three. It has no setting for this, so the names
// below reach into it. TestNamesInGVisor holds them to its source.

const (
	busyPeriod = 400 * time.Microsecond
	idlePeriod = 250 * time.Millisecond
)

type latencyCounts [2 * 80]atomic.Uint64

// spinState has the layout of systrap.fastPathState.
type spinState struct {
	_            latencyCounts
	_            [6]int
	_            [3*hostarch.CacheLineSize + 3*4 + hostarch.CacheLineSize]byte
	stubsSpun    atomic.Bool
	_            [hostarch.CacheLineSize]byte
	kernelSpun   atomic.Bool
	_            [hostarch.CacheLineSize]byte
	decideAndSet func(*spinState)
}

//go:linkname startDeciding gvisor.dev/gvisor/pkg/sentry/platform/systrap.latencyMonitoring
var startDeciding sync.Once

//go:linkname spin gvisor.dev/gvisor/pkg/sentry/platform/systrap.fastpath
var spin spinState

//go:linkname latencies gvisor.dev/gvisor/pkg/sentry/platform/systrap.latencies
var latencies latencyCounts

//go:linkname neverSpins gvisor.dev/gvisor/pkg/sentry/platform/systrap.neverEnableFastPath
var neverSpins bool

//go:linkname stubThreads gvisor.dev/gvisor/pkg/sentry/platform/systrap.maxSysmsgThreads
var stubThreads int

//go:linkname spinningLimit gvisor.dev/gvisor/pkg/sentry/platform/systrap.fastPathContextLimit
var spinningLimit uint32

// restWhenIdle takes over those decisions, and makes them only while the guest runs. With one processor there are none.
func restWhenIdle() {
	startDeciding.Do(func() {
		go func() {
			var seen uint64
			for period := idlePeriod; ; time.Sleep(period) {
				if latencies.total() == seen {
					period = min(2*period, idlePeriod)
					continue
				} else if neverSpins {
					return
				}
				spinningLimit = uint32(2 * stubThreads)
				spin.decideAndSet(&spin)
				spin.stubsSpun.Store(false)
				spin.kernelSpun.Store(false)
				period, seen = busyPeriod, latencies.total()
			}
		}()
	})
}

// total grows whenever the guest enters its kernel, and may shrink at a decision.
func (c *latencyCounts) total() (sum uint64) {
	for i := range c {
		sum += c[i].Load()
	}
	return sum
}
