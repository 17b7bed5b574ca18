package agent

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// fastestBytesPerSecond is about as fast as a process can take memory under gVisor.
	fastestBytesPerSecond = 2 << 30
	minMemoryCheckWait    = 20 * time.Millisecond
	// memorySlackBytes is some of what the host allows beyond the guest's size.
	memorySlackBytes = 64 << 20
)

type memory struct{ totalBytes, freeBytes int64 }

func readMemory() (memory, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return memory{int64(info.Totalram) * int64(info.Unit), int64(info.Freeram) * int64(info.Unit)}, err
}

// guardMemory ends the largest process whenever the guest's memory is full, as Linux would. gVisor leaves that to the host,
// which would end the whole sandbox. With no process to watch, it sleeps until a command starts.
func (t *processTable) guardMemory() {
	for range t.started {
		// A command has only just started, and should not have to share the processor with a search for it.
		for watched := true; watched; watched = len(commandsPids.members()) > 0 {
			memory, err := readMemory()
			if err == nil && memory.freeBytes == 0 {
				t.killLargest()
			}
			time.Sleep(max(minMemoryCheckWait, timeToTake(memory.freeBytes+memorySlackBytes)))
		}
	}
}

func timeToTake(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / fastestBytesPerSecond * float64(time.Second))
}

func residentBytes(pid int) int64 {
	return int64(numberAt(strings.Fields(readText("/proc/"+strconv.Itoa(pid)+"/statm")), 1)) * int64(os.Getpagesize())
}

// starve kills a process, and notes that in the command that it belongs to.
func (t *processTable) starve(victim int) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.running {
		p.starved = p.starved || slices.Contains(p.group.members(), victim)
	}
	return unix.Kill(victim, unix.SIGKILL)
}

func (t *processTable) killLargest() {
	victim, mostBytes := 0, int64(0)
	for _, pid := range commandsPids.members() {
		if bytes := residentBytes(pid); bytes > mostBytes {
			victim, mostBytes = pid, bytes
		}
	}
	if victim == 0 || t.starve(victim) != nil {
		return
	}
	// Its memory takes a moment to come back, which must not cost another process its life.
	for range 50 {
		time.Sleep(minMemoryCheckWait)
		if memory, err := readMemory(); err != nil || memory.freeBytes > 0 {
			return
		}
	}
}
