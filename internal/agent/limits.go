package agent

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	minLimitCheckWait = 10 * time.Millisecond
	processCheckWait  = 50 * time.Millisecond
	// fullDiskBytes allows for the blocks that a write could not use.
	fullDiskBytes = 64 << 10
)

// impose has Linux keep the limits that it can. On gVisor all are left to watchLimits.
func (g cgroup) impose(limits wire.Limits) (err error) {
	if onGVisor {
		return nil
	}
	if limits.MemoryBytes > 0 {
		err = errors.Join(g.write("memory.max", strconv.FormatInt(limits.MemoryBytes, 10)), g.write("memory.oom.group", "1"))
	}
	if limits.Processes > 0 {
		err = errors.Join(err, g.write("pids.max", strconv.FormatInt(limits.Processes, 10)))
	}
	return err
}

// count is the number after a key in one of the group's files, or the first if the key is empty.
func (g cgroup) count(file, key string) int64 {
	fields := g.fields(file)
	return int64(numberAt(fields, slices.Index(fields, key)+1))
}

// watchLimits ends a command once it has passed one.
func (t *processTable) watchLimits(p *process) {
	for {
		verdict, wait := p.passedLimit(0)
		if verdict != "" {
			t.condemn(p, verdict)
			return
		}
		select {
		case <-p.exited:
			return
		case <-time.After(max(wait, minLimitCheckWait)):
		}
	}
}

// passedLimit also says how long it takes at least to pass one. reaped counts the processes that have just left the group.
func (p *process) passedLimit(reaped int) (_ wire.Verdict, wait time.Duration) {
	wait = time.Hour
	var overMemory bool
	if limit := p.limits.MemoryBytes; limit > 0 && onGVisor {
		var used int64
		for _, pid := range p.group.members() {
			used += residentBytes(pid)
		}
		wait, overMemory = timeToTake(limit-used), used > limit
	}
	// Counted after memory and blamed before it: Linux would have refused the process whose pages are the excess.
	if limit := p.limits.Processes; limit > 0 {
		if onGVisor && int64(p.group.threads()+reaped) > limit || p.group.count("pids.events", "max") > 0 {
			return wire.ProcessLimit, 0
		}
		wait = min(wait, processCheckWait)
	}
	if overMemory {
		return wire.OutOfMemory, 0
	}
	if limit := p.limits.CPUTime; limit > 0 {
		used, _ := p.group.cpuTime()
		if wait = min(wait, (limit-used)/time.Duration(runtime.NumCPU())); used > limit {
			return wire.CPUTimeLimit, 0
		}
	}
	return "", wait
}

// condemn may come after the exit, since a command's last output is read only then.
func (t *processTable) condemn(p *process, verdict wire.Verdict) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.Exit == nil && !p.timedOut {
		p.verdict = cmp.Or(p.verdict, verdict)
	} else if p.Exit != nil && verdict == wire.OutputLimit && !p.Exit.TimedOut && p.Exit.Verdict == "" {
		p.Exit = killedFor(*p.Exit, verdict)
	}
	p.kill()
}

// killedFor hides the exit of a command that ended before it could be killed, so that nobody takes it for a success.
func killedFor(exit wire.Exit, verdict wire.Verdict) *wire.Exit {
	exit.Code, exit.Signal, exit.TimedOut, exit.Verdict = 0, int(unix.SIGKILL), false, verdict
	return &exit
}

// judge needs the table's lock.
func (p *process) judge(exit wire.Exit) *wire.Exit {
	if p.limits != (wire.Limits{}) {
		// What it left behind would no longer be watched.
		defer p.group.kill()
		if limit := p.limits.MemoryBytes; limit > 0 && (p.lostToMemory() || onGVisor && exit.PeakMemoryBytes > limit) {
			p.verdict = cmp.Or(p.verdict, wire.OutOfMemory)
		}
		passed, _ := p.passedLimit(1)
		// A slow reader, or none, leaves output in the pipes, and the exit would pass for a success until that is read.
		if limit := p.limits.OutputBytes; limit > 0 && p.printedBytes.Load()+p.stdio.unreadBytes() > limit {
			passed = cmp.Or(passed, wire.OutputLimit)
		}
		if verdict := cmp.Or(p.verdict, passed); p.verdict != "" || passed != "" && !exit.TimedOut {
			return killedFor(exit, verdict)
		}
	}
	if !exit.TimedOut && (exit.Code != 0 || exit.Signal != 0) {
		exit.Verdict = p.sandboxLimitMet()
	}
	return &exit
}

func (p *process) lostToMemory() bool {
	return p.starved || p.group.count("memory.events", "oom_kill") > 0
}

// sandboxLimitMet gives the likely cause of a failure.
func (p *process) sandboxLimitMet() wire.Verdict {
	all, disk := allCommands(), unix.Statfs_t{}
	switch {
	case p.lostToMemory():
		return wire.OutOfMemory
	case p.group.count("pids.events", "max") > 0, all.count("pids.current", "")+1 >= all.count("pids.max", ""):
		return wire.ProcessLimit
	case unix.Statfs("/", &disk) == nil && disk.Bavail*uint64(disk.Bsize) < fullDiskBytes:
		return wire.DiskFull
	default:
		return ""
	}
}

// keepOutput returns what adds to a command's log, up to its limit.
func (t *processTable) keepOutput(p *process) func(stderr bool, data []byte) {
	if p.limits.OutputBytes == 0 {
		return p.output.Append
	}
	return func(stderr bool, data []byte) {
		if excess := p.printedBytes.Add(int64(len(data))) - p.limits.OutputBytes; excess > 0 {
			data = data[:max(0, int64(len(data))-excess)]
			t.condemn(p, wire.OutputLimit)
		}
		if len(data) > 0 {
			p.output.Append(stderr, data)
		}
	}
}
