package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	cpuPeriodMicroseconds = 100_000
	// quotaPerMilliCPU is in microseconds of each period.
	quotaPerMilliCPU = cpuPeriodMicroseconds / 1000
)

// Limits are for all of a group's processes together. They get no swap.
type Limits struct {
	MemoryBytes int64 `json:"memory_bytes"`
	MilliCPU    int   `json:"milli_cpu"`
	Threads     int   `json:"threads"`
}

func (g Group) limit(l Limits) error {
	err := errors.Join(g.LimitMemory(l.MemoryBytes), g.LimitCPU(l.MilliCPU), set(g.pids(), "pids.max", l.Threads))
	if g.unified() {
		return errors.Join(err, set(g.memory(), "memory.oom.group", 1), setIfThere(g.memory(), "memory.swap.max", 0))
	}
	// A parent may have passed on its wish to stall rather than be killed.
	return errors.Join(err, set(g.memory(), "memory.swappiness", 0), set(g.memory(), "memory.oom_control", 0))
}

// LimitCPU changes that one limit.
func (g Group) LimitCPU(milliCPU int) error {
	quota := milliCPU * quotaPerMilliCPU
	if g.unified() {
		return set(g.cpu(), "cpu.max", fmt.Sprint(quota, cpuPeriodMicroseconds))
	}
	err := set(g.cpu(), "cpu.cfs_quota_us", quota)
	if errors.Is(err, unix.EINVAL) && g.Limits().MilliCPU != 0 {
		return nil // a parent's quota is lower still
	}
	return err
}

// Yield gives the group a sixteenth of the usual share of a busy processor, or the usual one again. With less, it could hold
// one of the kernel's locks for long.
func (g Group) Yield(yield bool) error {
	file, weight := "cpu.shares", 1024
	if g.unified() {
		file, weight = "cpu.weight", 100
	}
	if yield {
		weight /= 16
	}
	return set(g.cpu(), file, weight)
}

// Yields reports what Yield last set.
func (g Group) Yields() bool {
	if g.unified() {
		return readNumber(g.cpu(), "cpu.weight") < 100
	}
	return readNumber(g.cpu(), "cpu.shares") < 1024
}

// LimitMemory changes that one limit.
func (g Group) LimitMemory(bytes int64) error {
	if g.unified() {
		return set(g.memory(), "memory.max", bytes)
	}
	// The limit with swap may at no time be the lower of the two.
	const withSwap = "memory.memsw.limit_in_bytes"
	if err := cmp.Or(setIfThere(g.memory(), withSwap, -1), set(g.memory(), "memory.limit_in_bytes", bytes)); err != nil {
		return err
	}
	return setIfThere(g.memory(), withSwap, bytes)
}

// Limits returns those that the kernel has. One that is not set is 0, or more than the host has.
func (g Group) Limits() Limits {
	l := Limits{Threads: int(readNumber(g.pids(), "pids.max"))}
	if g.unified() {
		l.MemoryBytes, l.MilliCPU = readNumber(g.memory(), "memory.max"), int(readNumber(g.cpu(), "cpu.max")/quotaPerMilliCPU)
		return l
	}
	l.MemoryBytes = readNumber(g.memory(), "memory.limit_in_bytes")
	for folder := g.cpu(); l.MilliCPU == 0 && len(folder) > len(root); folder = filepath.Dir(folder) {
		if quota := readNumber(folder, "cpu.cfs_quota_us"); quota > 0 {
			l.MilliCPU = int(quota * 1000 / max(1, readNumber(folder, "cpu.cfs_period_us")))
		}
	}
	return l
}

// MaySwap reports whether the group's limit lets the host write its memory to swap.
func (g Group) MaySwap() bool {
	if g.unified() {
		allowed := readFields(g.memory(), "memory.swap.max")
		return len(allowed) > 0 && allowed[0] != "0"
	}
	return readNumber(g.memory(), "memory.swappiness") != 0
}

// PrivateBytes is the memory that only the group's end would free. It leaves out files' pages, which others may map too.
func (g Group) PrivateBytes() int64 {
	stat := readFields(g.memory(), "memory.stat")
	return figure(stat, "anon") + figure(stat, "rss") + figure(stat, "shmem")
}

// Throttled counts the periods in which the group used up its processor time.
func (g Group) Throttled() int64 { return figure(readFields(g.cpu(), "cpu.stat"), "nr_throttled") }

// RanOutOfMemory reports whether the host has ended one of the group's processes for want of memory.
func (g Group) RanOutOfMemory() bool {
	events := "memory.oom_control"
	if g.unified() {
		events = "memory.events"
	}
	return figure(readFields(g.memory(), events), "oom_kill") > 0
}
