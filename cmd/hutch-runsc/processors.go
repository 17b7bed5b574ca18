package main

import (
	"slices"
	_ "unsafe" // for go:linkname

	"gvisor.dev/gvisor/pkg/gomaxprocs"
)

//go:linkname baseProcessors gvisor.dev/gvisor/pkg/gomaxprocs.base
var baseProcessors int

// keepProcessors has Go keep as many as it has now: with no base, gVisor changes nothing. It would add 128 for a checkpoint or a
// restore. Go never frees them, and what a restore sizes by their number, such as the network's goroutines, stays that large.
func keepProcessors() { baseProcessors = 0 }

// suitOneProcessor acts if args give the guest only one, which runsc itself never does. It comes before restWhenIdle.
func suitOneProcessor(args []string) {
	if !slices.Contains(args, "--cpu-num=1") {
		return
	}
	// gVisor gives Go a processor for each of the guest's, and waits for the host's descriptors in a blocking call. With only one,
	// whatever that call wakes then waits 10 to 20 ms for Go to take the processor back.
	gomaxprocs.Add(1)
	startDeciding.Do(func() {}) // to spin never pays with one processor
}
