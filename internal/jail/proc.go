package jail

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// readStatus reads a file of /proc whose lines are a name, a colon and a value. It is empty for a process that has gone.
func readStatus(path string) map[string]string {
	text, _ := os.ReadFile(path)
	status := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		status[name] = strings.Join(strings.Fields(value), " ")
	}
	return status
}

// ownFilters counts the seccomp filters that this program passes on, such as a container's.
func ownFilters() int {
	count, _ := strconv.Atoi(readStatus("/proc/self/status")["Seccomp_filters"]) // Linux says since 5.9
	return count
}

// HasOwnUser reports whether any of the cell's processes runs as its user.
func (c *Cell) HasOwnUser() bool {
	return slices.ContainsFunc(c.Group.Processes(), func(pid int) bool { return c.isUser(readStatus(procPath(pid, "status"))["Uid"]) })
}

// isUser takes the real, effective, saved and file system IDs.
func (c *Cell) isUser(ids string) bool { return ids == fmt.Sprintf("%d %[1]d %[1]d %[1]d", c.User) }

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

// The bits of a process's flags, from Linux's sched.h.
const (
	flagExiting      = 0x4
	flagKernelThread = 0x200000
)

// readFlags counts a process that has gone as exiting.
func readFlags(pid int) uint64 {
	const flagsField = 6 // after the name, which may hold anything
	text, _ := os.ReadFile(procPath(pid, "stat"))
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) <= flagsField {
		return flagExiting
	}
	flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
	return flags
}

func isKernelThread(pid int) bool { return readFlags(pid)&flagKernelThread != 0 }

// isEnding is false where only the first thread has ended.
func isEnding(pid int) bool {
	threads, _ := strconv.Atoi(readStatus(procPath(pid, "status"))["Threads"])
	return readFlags(pid)&flagExiting != 0 && threads <= 1
}

// namespace is empty for a process that has gone.
func namespace(pid int, kind string) string {
	name, _ := os.Readlink(procPath(pid, "ns/"+kind))
	return name
}
