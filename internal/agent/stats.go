package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const clockTick = 10 * time.Millisecond

// measure reads what every runtime's /proc has. A figure that cannot be read is 0.
func measure() (stats wire.Stats) {
	memory := strings.Fields(readText("/proc/meminfo"))
	kibibytes := func(name string) uint64 { return numberAt(memory, slices.Index(memory, name)+1) }
	stats.MemoryBytes = (kibibytes("MemTotal:") - min(kibibytes("MemTotal:"), kibibytes("MemAvailable:"))) << 10
	stats.CachedBytes = kibibytes("Cached:") << 10
	stats.MaxProcesses = uint64(allCommands().count("pids.max", ""))
	processes, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range processes {
		text := readText(path)
		fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
		const sizeField, firstTimeField, timeFields = 20, 11, 4
		if numberAt(fields, sizeField) == 0 { // the kernel's own, or gone
			continue
		}
		stats.Processes++
		// Its own times, and those of the children that it has reaped: so each process that ever ran counts once.
		for i := range timeFields {
			stats.CPUTime += time.Duration(numberAt(fields, firstTimeField+i)) * clockTick
		}
	}
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) == nil {
		stats.DiskBytes = (disk.Blocks - disk.Bfree) * uint64(disk.Bsize)
	}
	return stats
}

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func numberAt(fields []string, i int) (number uint64) {
	if i < len(fields) {
		number, _ = strconv.ParseUint(fields[i], 10, 63)
	}
	return number
}
