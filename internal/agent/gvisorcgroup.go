package agent

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// gVisor's cgroups can count time and limit threads. They cannot kill, freeze or limit memory, so the agent does those.
const (
	accountingRoot = cgroupRoot + "/cpuacct"
	pidsRoot       = cgroupRoot + "/pids"

	commandsPids = cgroup(pidsRoot + "/commands")

	// maxKillRounds is far more than a fork storm takes, since a process that was signalled forks no more.
	maxKillRounds = 100
)

func newGVisorCgroups() (*cgroups, error) {
	groups := &cgroups{parent: accountingRoot + "/commands"}
	memory, err := readMemory()
	if err != nil {
		return nil, err
	}
	return groups, errors.Join(
		os.Mkdir(groups.parent, 0o755),
		os.Mkdir(string(commandsPids), 0o755),
		// Each thread takes some of the host's memory that the guest's figures do not show.
		commandsPids.write("pids.max", strconv.FormatInt(memory.totalBytes>>20, 10)),
	)
}

// adoptThread moves the calling thread into the group, so that its children are born there.
func (g cgroup) adoptThread() error {
	thread := strconv.Itoa(unix.Gettid())
	return errors.Join(g.write("tasks", thread), commandsPids.write("tasks", thread))
}

// members leaves out the agent, one of whose threads may be waiting there.
func (g cgroup) members() (pids []int) {
	for _, text := range g.fields("cgroup.procs") {
		if pid, _ := strconv.Atoi(text); pid > 1 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// threads counts those of its members.
func (g cgroup) threads() (count int) {
	const threadsField = 17
	for _, pid := range g.members() {
		count += int(numberAt(processStatus(pid), threadsField))
	}
	return count
}

func (g cgroup) killMembers() {
	signalled := map[int]bool{}
	for range maxKillRounds {
		before := len(signalled)
		for _, pid := range g.members() {
			signalled[pid] = true
			_ = unix.Kill(pid, unix.SIGKILL) // it may have ended
		}
		if len(signalled) == before {
			return
		}
	}
}

func (g cgroup) accountedTime() (time.Duration, bool) {
	nanoseconds, err := strconv.ParseInt(strings.Join(g.fields("cpuacct.usage"), ""), 10, 64)
	return time.Duration(nanoseconds), err == nil
}

// processStatus returns the fields of /proc/PID/stat from the state on, or none.
func processStatus(pid int) []string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
}

// stopCommands holds every command's processes still until the thaw. Parents go first and come back last, so that a shell
// does not see its job stop.
func (f *freezer) stopCommands() {
	f.mu.Lock()
	defer f.mu.Unlock()
	seen := map[int]bool{}
	for range maxKillRounds {
		before := len(seen)
		for _, pid := range commandsPids.members() {
			if status := processStatus(pid); !seen[pid] && len(status) > 0 && status[0] != "T" && unix.Kill(pid, unix.SIGSTOP) == nil {
				f.stopped = append(f.stopped, pid)
			}
			seen[pid] = true
		}
		if len(seen) == before {
			return
		}
	}
}

func (f *freezer) continueCommands() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, pid := range slices.Backward(f.stopped) {
		_ = unix.Kill(pid, unix.SIGCONT) // it may have been killed
	}
	f.stopped = nil
}
