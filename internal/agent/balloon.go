package agent

import (
	"math/bits"
	"os"
	"strconv"
)

const (
	reportingOrderFile = "/sys/module/page_reporting/parameters/page_reporting_order"
	// minReportingOrder means blocks of 128 KiB. Linux's own choice is 2 MiB, and one page in use then keeps all of that from the host.
	minReportingOrder = 5
	maxReportingOrder = 9
	// maxReportedBlocks is half of the mappings that Linux allows a process. Firecracker makes one for each block.
	maxReportedBlocks = 1 << 15
)

// tuneBalloon sets the size of the free blocks that the guest reports. As a kernel argument, Linux 6.1 would overwrite it.
func tuneBalloon() {
	memory, _ := readMemory() // never fails
	pagesPerBlock := uint64(memory.totalBytes) / uint64(os.Getpagesize()) / maxReportedBlocks
	order := min(max(minReportingOrder, bits.Len64(pagesPerBlock)), maxReportingOrder)
	_ = os.WriteFile(reportingOrderFile, []byte(strconv.Itoa(order)), 0) // a user's own kernel may have no balloon
}
