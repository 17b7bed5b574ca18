package admission

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// minReserveBytes, or a twentieth of a larger host, is left to the server and the system.
const minReserveBytes = 256 << 20

var memoryInfo = regexp.MustCompile(`(?s)MemTotal: +(\d+) kB.*?MemAvailable: +(\d+) kB`)

// HostMemory returns what the host has and what it has free, each less its reserve.
func HostMemory() (totalBytes, spareBytes int64, err error) {
	text, err := os.ReadFile("/proc/meminfo")
	found := memoryInfo.FindSubmatch(text)
	if err == nil && found == nil {
		err = os.ErrInvalid
	}
	if err != nil {
		return 0, 0, fmt.Errorf("read the host's memory: %w", err)
	}
	total, _ := strconv.ParseInt(string(found[1]), 10, 64)
	available, _ := strconv.ParseInt(string(found[2]), 10, 64)
	reserve := max(minReserveBytes, total<<10/20)
	return total<<10 - reserve, available<<10 - reserve, nil
}
