package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Wall is one part of a confinement.
type Wall string

// The walls that Inspect looks at.
const (
	WallUser         Wall = "user"
	WallCapabilities Wall = "capabilities"
	WallNoNewPrivs   Wall = "no-new-privs"
	WallSeccomp      Wall = "seccomp"
	WallNamespaces   Wall = "namespaces"
	WallRoot         Wall = "root"
	WallCgroup       Wall = "cgroup"
	WallRlimits      Wall = "rlimits"
	WallEnvironment  Wall = "environment"
	WallDescriptors  Wall = "descriptors"
)

// Flaw is something that is amiss with a Wall.
type Flaw struct {
	Wall   Wall   `json:"wall"`
	Detail string `json:"detail"`
}

func (f Flaw) String() string { return string(f.Wall) + ": " + f.Detail }

// goferCapabilities are those that runsc leaves its file server, which stays root. Its own root holds only the agent, read-only, and what is Served.
const goferCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER |
	1<<unix.CAP_FSETID | 1<<unix.CAP_SYS_CHROOT

// ErrEmpty means that there is no process to inspect.
var ErrEmpty = errors.New("the machine has no process")

type flaws []Flaw

func (f *flaws) add(wall Wall, format string, args ...any) {
	if flaw := (Flaw{wall, fmt.Sprintf(format, args...)}); !slices.Contains(*f, flaw) {
		*f = append(*f, flaw)
	}
}

// Inspect reads from the kernel how each process of a cell is confined, and returns what is amiss. They may have open the files
// at or below ownPaths. It needs root, and a guest that has started and is not being saved.
func (c *Cell) Inspect(ownPaths ...string) ([]Flaw, error) {
	pids := slices.DeleteFunc(c.Group.Processes(), isKernelThread) // KVM puts one in its user's cgroup
	if len(pids) == 0 {
		return nil, ErrEmpty
	}
	own, err := listFiles(ownPaths)
	if err != nil {
		return nil, err
	}
	var all flaws
	for _, pid := range pids {
		p := process{cell: c, pid: pid, own: own}
		err := p.inspect()
		// gVisor's come and go, and one that is going shows nothing.
		if isEnding(pid) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, flaw := range p.flaws {
			all.add(flaw.Wall, "%s", flaw.Detail)
		}
	}
	c.inspectGroup(&all)
	c.inspectUser(&all, pids)
	return all, nil
}

func (c *Cell) inspectGroup(f *flaws) {
	got, want := c.Group.Limits(), c.Limits
	for name, limit := range map[string][2]int64{
		"bytes of memory":       {got.MemoryBytes, max(want.MemoryBytes, c.RaisedBytes)},
		"thousandths of a core": {int64(got.MilliCPU), int64(want.MilliCPU)},
		"threads":               {int64(got.Threads), int64(want.Threads)},
	} {
		if limit[0] <= 0 || limit[0] > limit[1] {
			f.add(WallCgroup, "it is not held to %d %s", limit[1], name)
		}
	}
	if c.Group.MaySwap() {
		f.add(WallCgroup, "its memory may be swapped")
	}
}

// inspectUser tells the cell's processes by their PID namespace, which those that are new or ending have too.
func (c *Cell) inspectUser(f *flaws, pids []int) {
	if !c.holdsClaim() {
		f.add(WallUser, "the user %d is not reserved for it", c.User)
	}
	ours := map[string]bool{"": true}
	for _, pid := range pids {
		ours[namespace(pid, "pid")] = true
	}
	everyone, _ := os.ReadDir("/proc") // it has just been read
	for _, entry := range everyone {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && c.isUser(readStatus(procPath(pid, "status"))["Uid"]) && !ours[namespace(pid, "pid")] {
			f.add(WallUser, "the user %d also runs process %d", c.User, pid)
		}
	}
}

// process is one that is being inspected.
type process struct {
	flaws
	cell  *Cell
	pid   int
	own   map[fileID]bool
	gofer bool
}

func (p *process) read(name string) (string, error) {
	text, err := os.ReadFile(procPath(p.pid, name))
	return string(text), err
}

func (p *process) inspect() error {
	args, err := p.read("cmdline")
	p.gofer = p.cell.VMM == nil && strings.HasPrefix(args, "runsc-gofer\x00") && readStatus(procPath(p.pid, "status"))["Uid"] == "0 0 0 0"
	p.inspectNamespaces()
	return errors.Join(err, p.inspectThreads(), p.inspectRlimits(), p.inspectEnvironment(), p.inspectMounts(), p.inspectDescriptors())
}

// inspectThreads looks at each, since each has its own rights.
func (p *process) inspectThreads() error {
	paths, err := filepath.Glob(procPath(p.pid, "task/*/status"))
	var allowed uint64
	if p.gofer {
		allowed = goferCapabilities
	}
	for _, path := range paths {
		status := readStatus(path)
		if len(status) == 0 {
			continue
		}
		if !p.gofer && (!p.cell.isUser(status["Uid"]) || !p.cell.isUser(status["Gid"]) || status["Groups"] != "") {
			p.add(WallUser, "it runs as the users %s and the groups %s, not as %d alone", status["Uid"],
				strings.TrimSpace(status["Gid"]+" "+status["Groups"]), p.cell.User)
		}
		for _, set := range []string{"CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"} {
			if bits, err := strconv.ParseUint(status[set], 16, 64); err != nil || bits&^allowed != 0 {
				p.add(WallCapabilities, "%s is %s", set, status[set])
			}
		}
		if status["NoNewPrivs"] != "1" {
			p.add(WallNoNewPrivs, "a program that it runs can gain rights")
		}
		if filters, err := strconv.Atoi(status["Seccomp_filters"]); status["Seccomp"] != "2" || err == nil && filters <= p.cell.Filters {
			p.add(WallSeccomp, "a thread has no filter of the runtime's own")
		}
	}
	return err
}

func (p *process) inspectNamespaces() {
	kinds := []string{"mnt", "pid", "ipc", "uts", "net"}
	if p.cell.VMM == nil && !p.gofer {
		kinds = append(kinds, "user")
	}
	for _, kind := range kinds {
		if its := namespace(p.pid, kind); its == "" || its == namespace(os.Getpid(), kind) || its == namespace(1, kind) {
			p.add(WallNamespaces, "it has no %s namespace of its own", kind)
		}
	}
}

func (p *process) inspectRlimits() error {
	text, err := p.read("limits")
	for name, most := range map[string]uint64{"open files": p.cell.Limits.OpenFiles, "file size": p.cell.Limits.FileBytes, "core file size": 0} {
		_, values, _ := strings.Cut(text, "Max "+name)
		var soft, hard uint64
		if _, err := fmt.Sscan(values, &soft, &hard); err != nil || hard > most {
			p.add(WallRlimits, "its limit on %s is above %d", name, most)
		}
	}
	return err
}

func (p *process) inspectEnvironment() error {
	text, err := p.read("environ")
	for entry := range strings.SplitSeq(text, "\x00") {
		name, _, _ := strings.Cut(entry, "=")
		given := p.cell.VMM != nil && slices.Contains(p.cell.VMM.Env, entry) || p.cell.VMM == nil && strings.HasPrefix(name, "RUNSC_")
		if entry != "" && !given {
			p.add(WallEnvironment, "it has the variable %.64q", name)
		}
	}
	return err
}
