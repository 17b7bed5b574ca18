package main

import (
	"slices"
	"sync"
	_ "unsafe" // for go:linkname

	"gvisor.dev/gvisor/pkg/gomaxprocs"
	_ "gvisor.dev/gvisor/pkg/sentry/platform/systrap"
)

//go:linkname startSpinControl gvisor.dev/gvisor/pkg/sentry/platform/systrap.latencyMonitoring
var startSpinControl sync.Once

// suitOneProcessor acts if args start the kernel of a guest with only one, which runsc itself never makes.
func suitOneProcessor(args []string) {
	if !slices.Contains(args, "--cpu-num=1") {
		return
	}
	// gVisor gives Go a processor for each of the guest's, and waits for the host's descriptors in a blocking call. With only one,
	// whatever that call wakes then waits 10 to 20 ms for Go to take the processor back.
	gomaxprocs.Add(1)
	// This would wake a thousand times a second, to decide whether to spin for the guest's calls. With one processor that never pays.
	startSpinControl.Do(func() {})
}
