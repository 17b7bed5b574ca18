package agent

import (
	"os"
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
func guardMemory(started <-chan struct{}) {
	for range started {
		for len(commandsPids.members()) > 0 {
			memory, err := readMemory()
			if err == nil && memory.freeBytes == 0 {
				killLargest()
			}
			time.Sleep(max(minMemoryCheckWait, time.Duration(float64(memory.freeBytes+memorySlackBytes)/fastestBytesPerSecond*float64(time.Second))))
		}
	}
}

func killLargest() {
	var victim, mostPages int
	for _, pid := range commandsPids.members() {
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm")
		if fields := strings.Fields(string(text)); len(fields) > 1 {
			if pages, _ := strconv.Atoi(fields[1]); pages > mostPages {
				victim, mostPages = pid, pages
			}
		}
	}
	if victim == 0 || unix.Kill(victim, unix.SIGKILL) != nil {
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
