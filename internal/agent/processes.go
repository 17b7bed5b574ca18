package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/agent/output"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	maxRunning = 512
	// A finished command's exit and output are kept for this long, and for this many commands.
	keepFinishedFor = 15 * time.Minute
	maxFinished     = 1024
	// maxListedTextBytes keeps a page of processes within one frame.
	maxListedTextBytes = 300 << 10
	// tidyDelay lets a command's exit go out first: on one processor, tidying would hold that up.
	tidyDelay = time.Millisecond
)

// outputLimits leave a small guest its memory: the agent's heap is up to twice what it keeps.
func outputLimits(m memory) output.Limits {
	pool := min(48<<20, m.totalBytes/16)
	return output.Limits{LogBytes: min(16<<20, pool), PoolBytes: pool, AheadBytes: min(wire.BatchBytes, pool/64), Linger: 10 * time.Second}
}

// process is a started command. Its table's lock guards what changes: Exit, timedOut, verdict, starved and timer.
type process struct {
	wire.Process
	account  account.Account
	started  time.Time
	group    cgroup
	stdio    *stdio
	output   *output.Log
	timedOut bool
	timer    *time.Timer // the timeout while it runs, and then the end of its retention
	exited   chan struct{}

	limits       wire.Limits
	printedBytes atomic.Int64
	// agentPeakBytes is the agent's own at the fork. rusage counts that as the command's, and so tells nothing up to it.
	agentPeakBytes int64
	// verdict is why the agent has killed it. starved says that guardMemory has ended one of its processes.
	verdict wire.Verdict
	starved bool
}

// processTable starts commands and reaps every child of PID 1.
type processTable struct {
	outputs *output.Pool
	// started wakes guardMemory.
	started chan struct{}

	// mu is held from fork until the child is in running, so that the reaper neither misses it nor frees its PID for
	// another process to be signalled under.
	mu       sync.Mutex
	cgroups  *cgroups
	spare    *berth // may be nil
	byID     map[string]*process
	running  map[int]*process
	finished []*process // oldest first
}

func newProcessTable() (*processTable, error) {
	groups, err := newCgroups()
	if err != nil {
		return nil, err
	}
	memory, err := readMemory()
	if err != nil {
		return nil, err
	}
	t := &processTable{
		outputs: output.NewPool(outputLimits(memory)),
		started: make(chan struct{}, 1),
		cgroups: groups,
		byID:    map[string]*process{},
		running: map[int]*process{},
	}
	if onGVisor {
		go t.guardMemory()
	}
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, unix.SIGCHLD)
	go func() {
		for range childEnded {
			for t.reapOne() {
			}
		}
	}()
	return t, nil
}

func (t *processTable) start(command wire.Command) (wire.Process, error) {
	// The command may since have removed its own program or folder, so a repeat must not resolve them again.
	if existing, found := t.known(command.ID); found {
		return existing, nil
	}
	l, err := resolveLaunch(command)
	if err != nil {
		return wire.Process{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if existing, found := t.byID[command.ID]; found {
		return existing.Process, nil
	}
	if len(t.running) >= maxRunning {
		return wire.Process{}, fail(wire.ReasonTooManyProcesses, "%d commands are running already", maxRunning)
	}
	p, err := t.spawn(l)
	if err != nil {
		return wire.Process{}, err
	}
	t.byID[p.ID], t.running[int(p.PID)] = p, p
	if command.Timeout > 0 {
		p.timer = time.AfterFunc(command.Timeout, func() { t.timeOut(p) })
	}
	if p.limits != (wire.Limits{}) {
		go t.watchLimits(p)
	}
	select {
	case t.started <- struct{}{}:
	default:
	}
	go t.collectOutput(p)
	return p.Process, nil
}

func (t *processTable) known(id string) (wire.Process, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p, found := t.byID[id]; found {
		return p.Process, true
	}
	return wire.Process{}, false
}

// spawn needs t.mu.
func (t *processTable) spawn(l *launch) (*process, error) {
	at, err := t.takeBerth()
	if err != nil {
		return nil, err
	}
	defer at.close()
	group := at.group
	files, err := at.takeStdio(l)
	if err != nil {
		t.cgroups.retire(group)
		return nil, err
	}
	defer closeAll(files.child)
	started, pid := time.Now(), 0
	if err = group.impose(l.Limits); err == nil {
		pid, err = l.start(at, files.child)
	}
	if err != nil {
		closeAll(files.agent)
		t.cgroups.retire(group)
		return nil, err
	}
	var own unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &own) // never fails
	listed := map[string]string{}
	for _, name := range l.ListedEnv {
		listed[name] = l.Env[name]
	}
	return &process{
		Process: wire.Process{ID: l.ID, PID: uint32(pid), Argv: l.Argv, Dir: l.dir, User: l.account.Name, Env: listed, Terminal: l.Terminal != nil},
		account: l.account,
		started: started,
		group:   group,
		stdio:   files,
		output:  t.outputs.NewLog(),
		exited:  make(chan struct{}),
		limits:  l.Limits,

		agentPeakBytes: own.Maxrss << 10,
	}, nil
}

// takeBerth needs t.mu.
func (t *processTable) takeBerth() (*berth, error) {
	if spare := t.spare; spare != nil {
		t.spare = nil
		return spare, nil
	}
	return newBerth(t.cgroups)
}

// tidyAfter clears up after a finished command, and prepares for another like it.
func (t *processTable) tidyAfter(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cgroups.retire(p.group)
	if t.spare == nil {
		if t.spare, _ = newBerth(t.cgroups); t.spare != nil { // the next command tries again
			t.spare.expect(p.account)
		}
	}
}

func (t *processTable) timeOut(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.Exit == nil {
		p.timedOut = true
		p.kill()
	}
}

// kill ends the command and all that it started. It needs the table's lock.
func (p *process) kill() {
	p.group.kill()
	if p.Exit == nil {
		_ = unix.Kill(-int(p.PID), unix.SIGKILL) // root can leave its cgroup
	}
}

// reapOne collects one dead child, a command or an orphan, and reports whether there may be more.
func (t *processTable) reapOne() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	var status unix.WaitStatus
	var usage unix.Rusage
	pid, err := unix.Wait4(-1, &status, unix.WNOHANG, &usage)
	if p, found := t.running[pid]; found && (status.Exited() || status.Signaled()) {
		delete(t.running, pid)
		p.recordExit(status, &usage)
	}
	return pid > 0 || errors.Is(err, unix.EINTR)
}

func (p *process) recordExit(status unix.WaitStatus, usage *unix.Rusage) {
	exit := wire.Exit{TimedOut: p.timedOut, EndedUnixNano: time.Now().UnixNano(), WallTime: time.Since(p.started)}
	if status.Signaled() {
		exit.Signal = int(status.Signal())
	} else {
		exit.Code = status.ExitStatus()
	}
	// The cgroup's figures come first: rusage misses children that were not waited for, gives the largest process
	// rather than the sum, and counts the agent's own memory at the fork.
	var known bool
	if exit.CPUTime, known = p.group.cpuTime(); !known {
		exit.CPUTime = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	if exit.PeakMemoryBytes, known = p.group.peakMemoryBytes(); !known {
		exit.PeakMemoryBytes = usage.Maxrss << 10
		if limit := p.limits.MemoryBytes; limit > 0 && p.verdict != wire.OutOfMemory && exit.PeakMemoryBytes <= p.agentPeakBytes {
			exit.PeakMemoryBytes = min(exit.PeakMemoryBytes, limit)
		}
	}
	p.Exit = p.judge(exit)
	if p.timer != nil {
		p.timer.Stop()
	}
	p.stdio.end()
	close(p.exited)
}

func (t *processTable) collectOutput(p *process) {
	var collectors sync.WaitGroup
	keep := t.keepOutput(p)
	collectors.Go(func() { p.stdio.collect(2, keep) })
	p.stdio.collect(1, keep)
	collectors.Wait()
	<-p.exited
	p.output.Close()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.finished = append(t.finished, p)
	p.timer = time.AfterFunc(keepFinishedFor, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.forget(p)
	})
	if len(t.finished) > maxFinished {
		t.forget(t.finished[0])
	}
	time.AfterFunc(tidyDelay, func() { t.tidyAfter(p) })
}

// forget needs t.mu.
func (t *processTable) forget(p *process) {
	p.timer.Stop()
	p.output.Release()
	delete(t.byID, p.ID)
	t.finished = slices.DeleteFunc(t.finished, func(other *process) bool { return other == p })
}

// with calls fn on a process, under the lock.
func (t *processTable) with(id string, fn func(*process) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, found := t.byID[id]
	if !found {
		return fail(wire.ReasonUnknownProcess,
			"no process %s: it has not started, ended long ago, or was lost when the guest stopped", id)
	}
	return fn(p)
}

func (t *processTable) find(id string) (found *process, err error) {
	err = t.with(id, func(p *process) error { found = p; return nil })
	return found, err
}

// describe goes by the PID, if there is one.
func (t *processTable) describe(id string, pid uint32) (description wire.Process, err error) {
	if pid != 0 {
		id = t.latestWith(pid)
	}
	err = t.with(id, func(p *process) error {
		description = p.Process
		description.LastSeq = p.output.LastSeq()
		return nil
	})
	return description, err
}

// latestWith returns the number itself, for an error to show, if no command had it.
func (t *processTable) latestWith(pid uint32) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	id, started := fmt.Sprint(pid), time.Time{}
	for _, p := range t.byID {
		if p.PID == pid && p.started.After(started) {
			id, started = p.ID, p.started
		}
	}
	return id
}

// list returns a page of the running commands, by ID.
func (t *processTable) list(afterID string, limit int) (page []wire.Process, more bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	byID := func(a, b *process) int { return strings.Compare(a.ID, b.ID) }
	textBytes := 0
	for _, p := range slices.SortedFunc(maps.Values(t.running), byID) {
		if p.ID <= afterID {
			continue
		}
		if textBytes += textBytesOf(p.Process); len(page) == limit || len(page) > 0 && textBytes > maxListedTextBytes {
			return page, true
		}
		page = append(page, p.Process)
	}
	return page, false
}

func textBytesOf(p wire.Process) int {
	bytes := len(p.Dir)
	for _, arg := range p.Argv {
		bytes += len(arg) + 1
	}
	for name, value := range p.Env {
		bytes += len(name) + len(value)
	}
	return bytes
}

func (t *processTable) signal(id string, number int, toGroup bool) error {
	return t.with(id, func(p *process) error {
		if p.Exit != nil {
			return fail(wire.ReasonProcessExited, "process %s has exited", id)
		}
		if toGroup {
			return unix.Kill(-int(p.PID), unix.Signal(number))
		}
		return unix.Kill(int(p.PID), unix.Signal(number))
	})
}

func (t *processTable) kill(id string) error {
	return t.with(id, func(p *process) error { p.kill(); return nil })
}
