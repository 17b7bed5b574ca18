package qemu

import (
	"sync"
	"time"
)

// hostTSCKilohertz measures the rate of the time stamp counter, which Linux does not publish: the speed in
// /proc/cpuinfo is the processor's current one. An emulated guest's clock is only as right as this.
var hostTSCKilohertz = sync.OnceValue(func() int64 {
	startTicks, start := sampleTSC()
	time.Sleep(50 * time.Millisecond)
	endTicks, end := sampleTSC()
	return int64(float64(endTicks-startTicks) / end.Sub(start).Seconds() / 1000)
})

// sampleTSC reads the counter and the clock at one moment, as the least disturbed of several tries.
func sampleTSC() (ticks uint64, at time.Time) {
	shortest := ^uint64(0)
	for range 32 {
		before, now, after := readTSC(), time.Now(), readTSC()
		if after-before < shortest {
			shortest, ticks, at = after-before, before+(after-before)/2, now
		}
	}
	return ticks, at
}
