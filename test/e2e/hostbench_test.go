package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	quietWindow   = 100 * time.Millisecond
	quietPatience = 2 * time.Second
)

// awaitQuiet lets what one turn left in the background end before the next: a refill, or the kernel's removal of namespaces.
// It gives up on a host that has other work.
func awaitQuiet(b *testing.B) {
	for deadline := time.Now().Add(quietPatience); time.Now().Before(deadline); {
		before := busyTime(b)
		if time.Sleep(quietWindow); busyTime(b)-before <= quietWindow/5 {
			return
		}
	}
}

// warmMemory uses and frees that much. A host that is a VM may give idle memory to its hypervisor, and then pays several times
// over for the first use of each page. Which side of a comparison did would depend on how long ago the other had ended.
func warmMemory(b *testing.B, mib int) {
	memory, err := unix.Mmap(-1, 0, mib<<20, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	check(b, err)
	check(b, unix.Munmap(memory))
}

// busyTime is that of all processors together, with their waits for the disk.
func busyTime(b *testing.B) (busy time.Duration) {
	const idleColumn, tick = 3, 10 * time.Millisecond
	text, err := os.ReadFile("/proc/stat")
	check(b, err)
	for column, figure := range strings.Fields(string(text))[1:8] {
		if ticks, _ := strconv.Atoi(figure); column != idleColumn {
			busy += time.Duration(ticks) * tick
		}
	}
	return busy
}

// procFigure is the rest of a line such as "Pss: 12 kB".
func procFigure(path, name string) string {
	text, _ := os.ReadFile(path) // a process may have ended
	if found := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.*?)(?: kB)?$`).FindSubmatch(text); found != nil {
		return string(found[1])
	}
	return ""
}

func describeHardware() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // cannot fail
	memoryKiB, _ := strconv.ParseFloat(procFigure("/proc/meminfo", "MemTotal"), 64)
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s",
		goruntime.NumCPU(), procFigure("/proc/cpuinfo", "model name"), memoryKiB/(1<<20), unix.ByteSliceToString(system.Release[:]))
}

// processesOf finds those that run a program, under any of its names.
func processesOf(b *testing.B, program string) (pids []int) {
	wanted, err := os.Stat(program)
	check(b, err)
	entries, err := os.ReadDir("/proc")
	check(b, err)
	for _, entry := range entries {
		pid, notProcess := strconv.Atoi(entry.Name())
		if runs, err := os.Stat("/proc/" + entry.Name() + "/exe"); notProcess == nil && err == nil && os.SameFile(runs, wanted) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// proportionalBytes adds up the PSS of processes. It counts an address space once, though several of gVisor's stubs share each.
func proportionalBytes(pids []int) (total float64) {
	const compareMemory = 1 // KCMP_VM
	for i, pid := range pids {
		if slices.ContainsFunc(pids[:i], func(other int) bool {
			order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(pid), uintptr(other), compareMemory)
			return errno == 0 && order == 0
		}) {
			continue
		}
		kiB, _ := strconv.ParseFloat(procFigure(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Pss"), 64)
		total += kiB * 1024
	}
	return total
}

// diskUse has the bytes of each inode in a folder.
func diskUse(b *testing.B, dir string) map[uint64]int64 {
	use := map[uint64]int64{}
	check(b, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil { // the server may have removed it since
			use[stat.Ino] = stat.Blocks * 512
		}
		return nil
	}))
	return use
}

// processorTicks is the time that a process has run for, in hundredths of a second.
func processorTicks(b testing.TB, pid int) int {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	check(b, err)
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')'):]))
	user, _ := strconv.Atoi(fields[12])
	system, _ := strconv.Atoi(fields[13])
	return user + system
}
