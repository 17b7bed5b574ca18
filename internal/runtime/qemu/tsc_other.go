//go:build !amd64

package qemu

import "time"

var epoch = time.Now()

// readTSC counts nanoseconds, as QEMU does on hosts whose own counter it does not read.
func readTSC() uint64 { return uint64(time.Since(epoch)) }
