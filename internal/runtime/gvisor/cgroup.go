package gvisor

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	cgroupRoot   = "/sys/fs/cgroup"
	cgroupPrefix = "hutch-"
	// cgroupsFile names a machine's cgroups, from before they are made.
	cgroupsFile = "run/cgroups"

	cpuPeriodMicroseconds = 100_000
	// overheadMiB is for gVisor's own memory, and for what a command takes before the agent sees that and ends it.
	overheadMiB = 192
	// checkpointStretch multiplies the memory while a checkpoint is written or read. That takes gVisor three times what its
	// records of files do, and must not be what ends a sandbox.
	checkpointStretch = 4
	killTimeout       = time.Minute
)

var controllers = []string{"memory", "cpu", "pids"}

// cgroups are the folders that hold a sandbox's processes to its size: one in version 2, and in version 1 one for each of
// controllers, in that order.
type cgroups []string

// findHierarchies returns the folders in which sandboxes' cgroups are made. In version 1 those are this process's own.
// Version 2 allows no limits below a cgroup that has processes, so there it is the root.
func findHierarchies() ([]string, error) {
	unified := readFields(filepath.Join(cgroupRoot, "cgroup.controllers"))
	if !slices.ContainsFunc(controllers, func(name string) bool { return !slices.Contains(unified, name) }) {
		return []string{cgroupRoot}, nil
	}
	membership, _ := os.ReadFile("/proc/self/cgroup") // without it, the hierarchies' roots serve
	var folders []string
	for _, name := range controllers {
		folder := filepath.Join(cgroupRoot, name)
		if !fsutil.Exists(filepath.Join(folder, "cgroup.procs")) {
			return nil, errs.New(errs.Precondition, "only cgroups can hold a gVisor sandbox to its size, and the controller %s "+
				"is missing: run `mount -t cgroup2 none %s`, and take any cgroup_disable off the kernel's command line", name, cgroupRoot)
		}
		for line := range strings.Lines(string(membership)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			// A container sees its own cgroup as the root, under the host's name for it.
			if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), name) && fsutil.Exists(folder+fields[2]) {
				folder += fields[2]
			}
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

func createCgroups(dir string, size runtime.Size) (cgroups, error) {
	parents, err := findHierarchies()
	if err != nil {
		return nil, err
	}
	var groups cgroups
	name := cgroupPrefix + rand.Text()
	for _, parent := range parents {
		groups = append(groups, filepath.Join(parent, name))
	}
	if err := os.WriteFile(filepath.Join(dir, cgroupsFile), []byte(strings.Join(groups, "\n")), 0o600); err != nil {
		return nil, err
	}
	if err := groups.create(size); err != nil {
		return nil, fmt.Errorf("make the sandbox's cgroup: %w", err)
	}
	return groups, nil
}

func (g cgroups) create(size runtime.Size) error {
	for _, folder := range g {
		if err := os.Mkdir(folder, 0o755); err != nil {
			return err
		}
	}
	quota := size.VCPU * cpuPeriodMicroseconds
	// The agent stops commands at one thread for each MiB, and each may take a few on the host.
	threads := 1024 + 4*size.MemoryMiB
	if len(g) == 1 {
		return errors.Join(
			set(cgroupRoot, "cgroup.subtree_control", "+memory +cpu +pids"),
			g.limitMemory(memoryBytes(size)), set(g[0], "memory.oom.group", 1), setIfThere(g[0], "memory.swap.max", 0),
			set(g[0], "cpu.max", fmt.Sprint(quota, cpuPeriodMicroseconds)),
			set(g[0], "pids.max", threads),
		)
	}
	quotaErr := set(g[1], "cpu.cfs_quota_us", quota)
	if errors.Is(quotaErr, unix.EINVAL) {
		quotaErr = nil // a parent's quota is lower still
	}
	return errors.Join(g.limitMemory(memoryBytes(size)), set(g[0], "memory.swappiness", 0), quotaErr, set(g[2], "pids.max", threads))
}

func memoryBytes(size runtime.Size) int {
	return (size.MemoryMiB + size.MemoryMiB/16 + overheadMiB) << 20
}

func (g cgroups) limitMemory(bytes int) error {
	if len(g) == 1 {
		return set(g[0], "memory.max", bytes)
	}
	return set(g[0], "memory.limit_in_bytes", bytes)
}

// withRoomForCheckpoint runs fn under a higher limit. gVisor is slow to give memory back, so the limit that follows is no
// lower than what it then holds.
func (g cgroups) withRoomForCheckpoint(size runtime.Size, fn func() error) error {
	stretched := checkpointStretch * memoryBytes(size)
	if len(g) == 0 {
		return errors.New("the record of the sandbox's cgroups is missing")
	} else if err := g.limitMemory(stretched); err != nil {
		return err
	}
	err := fn()
	stat := readFields(filepath.Join(g[0], "memory.stat"))
	held := figure(stat, "anon") + figure(stat, "rss") + figure(stat, "shmem") + overheadMiB<<20/2
	return cmp.Or(err, g.limitMemory(min(max(memoryBytes(size), held), stretched)))
}

// figure returns the number that follows a name, or 0.
func figure(fields []string, name string) (number int) {
	if at := slices.Index(fields, name); at >= 0 && at+1 < len(fields) {
		number, _ = strconv.Atoi(fields[at+1])
	}
	return number
}

func set(folder, file string, value any) error {
	f, err := os.OpenFile(filepath.Join(folder, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(f, value)
	return errors.Join(err, f.Close())
}

func setIfThere(folder, file string, value any) error {
	if err := set(folder, file, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func readFields(path string) []string {
	text, _ := os.ReadFile(path) // a cgroup that is gone has nothing in it
	return strings.Fields(string(text))
}

// readCgroups leaves out a name that a crash cut short, which could be that of a cgroup with other processes.
func readCgroups(dir string) cgroups {
	text, _ := os.ReadFile(filepath.Join(dir, cgroupsFile)) // missing unless the machine was started
	return slices.DeleteFunc(strings.Split(string(text), "\n"), func(folder string) bool {
		return !strings.HasPrefix(filepath.Base(folder), cgroupPrefix)
	})
}

func (g cgroups) processes() []string {
	if len(g) == 0 {
		return nil
	}
	return readFields(filepath.Join(g[0], "cgroup.procs"))
}

func (g cgroups) ranOutOfMemory() bool {
	if len(g) == 0 {
		return false
	}
	events := append(readFields(filepath.Join(g[0], "memory.events")), readFields(filepath.Join(g[0], "memory.oom_control"))...)
	return figure(events, "oom_kill") > 0
}

// kill ends every process, and waits for that.
func (g cgroups) kill() error {
	for deadline := time.Now().Add(killTimeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		handles := map[string]int{}
		listed := g.processes()
		if len(listed) == 0 {
			return nil
		}
		for _, text := range listed[:min(len(listed), 64)] {
			pid, _ := strconv.Atoi(text)
			if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
				handles[text] = pidfd
			}
		}
		// Listed again after the opening, a PID cannot have come to mean another's process.
		listed = g.processes()
		for text, pidfd := range handles {
			if slices.Contains(listed, text) {
				_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) // it may have ended
			}
			_ = unix.Close(pidfd)
		}
	}
	return fmt.Errorf("the processes in %s did not end within %s", g[0], killTimeout)
}

func (g cgroups) destroy() error {
	if err := g.kill(); err != nil {
		return err
	}
	for _, folder := range g {
		// A process leaves the list a moment before its last thread leaves the cgroup.
		err := unix.Rmdir(folder)
		for deadline := time.Now().Add(killTimeout); errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); {
			time.Sleep(2 * time.Millisecond)
			err = unix.Rmdir(folder)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return &os.PathError{Op: "rmdir", Path: folder, Err: err}
		}
	}
	return nil
}
