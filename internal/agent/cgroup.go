package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// commandsCgroup competes with the agent for the processor as one, however many processes it holds.
	commandsCgroup = cgroupRoot + "/commands"
)

// cgroup holds one command and all that it starts, which setsid and double forks do not leave.
type cgroup string

// cgroups hands out a cgroup for each command. Its owner serializes calls.
type cgroups struct {
	parent string
	made   int
	// retired belong to finished commands, whose background children may live on.
	retired []cgroup
}

func newCgroups() (*cgroups, error) {
	if onGVisor {
		return newGVisorCgroups()
	}
	if err := os.Mkdir(commandsCgroup, 0o755); err != nil {
		return nil, err
	}
	memory, err := readMemory()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(
		cgroup(cgroupRoot).write("cgroup.subtree_control", "+cpu +memory +pids"),
		cgroup(commandsCgroup).write("cgroup.subtree_control", "+memory +pids"),
		// A fork storm has to meet this before it fills the memory, or it would go on for ever in place of those that are killed.
		// It also leaves threads for the agent, as Go ends a program that cannot start one.
		cgroup(commandsCgroup).write("pids.max", strconv.FormatInt(2*memory.totalBytes>>20, 10)),
	); err != nil {
		return nil, fmt.Errorf("the guest kernel needs the cpu, memory and pids cgroup controllers: %w", err)
	}
	return &cgroups{parent: commandsCgroup}, nil
}

// allCommands is the group that limits the processes of all commands together.
func allCommands() cgroup {
	if onGVisor {
		return commandsPids
	}
	return commandsCgroup
}

func (c *cgroups) create() (cgroup, error) {
	c.made++
	path := c.parent + "/" + strconv.Itoa(c.made)
	return cgroup(path), os.Mkdir(path, 0o755)
}

// retire removes every finished command's cgroup that has emptied.
func (c *cgroups) retire(finished cgroup) {
	c.retired = slices.DeleteFunc(append(c.retired, finished), func(g cgroup) bool {
		return !errors.Is(unix.Rmdir(string(g)), unix.EBUSY)
	})
}

func (g cgroup) write(file, value string) error {
	f, err := os.OpenFile(string(g)+"/"+file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func (g cgroup) fields(file string) []string {
	text, _ := os.ReadFile(string(g) + "/" + file)
	return strings.Fields(string(text))
}

// populated reports whether the group, or one below it, may have a process.
func (g cgroup) populated() bool {
	events := g.fields("cgroup.events")
	return len(events) < 2 || events[0] != "populated" || events[1] != "0"
}

// kill ends every process in the group. A group that is gone has none.
func (g cgroup) kill() {
	if onGVisor {
		g.killMembers()
	} else {
		_ = g.write("cgroup.kill", "1")
	}
}

func (g cgroup) cpuTime() (time.Duration, bool) {
	if onGVisor {
		return g.accountedTime()
	}
	stat := g.fields("cpu.stat")
	if len(stat) < 2 || stat[0] != "usage_usec" {
		return 0, false
	}
	microseconds, err := strconv.ParseInt(stat[1], 10, 64)
	return time.Duration(microseconds) * time.Microsecond, err == nil
}

// peakMemoryBytes is unknown before Linux 5.19, and on gVisor.
func (g cgroup) peakMemoryBytes() (int64, bool) {
	bytes, err := strconv.ParseInt(strings.Join(g.fields("memory.peak"), ""), 10, 64)
	return bytes, err == nil
}
