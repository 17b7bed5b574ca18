package main

import (
	"runtime"
	"runtime/debug"
	"sync"
	"time"
	_ "unsafe" // for go:linkname

	_ "gvisor.dev/gvisor/pkg/sentry/seccheck"
)

// startupTime is when a start is over, and the first commands most likely too.
const startupTime = 2 * time.Second

//go:linkname listTracePoints gvisor.dev/gvisor/pkg/sentry/seccheck.initOnce
var listTracePoints sync.Once

// saveMemory drops what each sandbox's processes would otherwise keep, and never use.
func saveMemory() {
	runtime.MemProfileRate = 0
	listTracePoints.Do(func() {}) // only `runsc trace` reads that list
	// An idle process would never collect what its start left. A sync.Pool is emptied by the second collection.
	time.AfterFunc(startupTime, func() {
		runtime.GC()
		debug.FreeOSMemory()
	})
}
