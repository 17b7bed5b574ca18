package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// `make soak` raises these. The seed fixes each sandbox's calls and each kill's kind, though not how they interleave.
var (
	chaosSandboxes = flag.Int("chaos.sandboxes", 32, "how many sandboxes the chaos test makes")
	chaosKills     = flag.Int("chaos.kills", 8, "how often it kills the server or a runtime")
	chaosSeed      = flag.Uint64("chaos.seed", 1, "the seed of its choices")
)

const (
	chaosClients  = 16
	callsPerLife  = 4
	oneVMIn       = 8
	countingLines = 20
)

type chaos struct {
	t    *testing.T
	host *host // the first, whose address every later one has
	// steps counts the calls that have begun, and paces the kills.
	steps atomic.Int64

	mu       sync.Mutex
	subjects []*subject
	cells    []*jail.Cell
}

// subject is a sandbox, and all that the server has acknowledged of it.
type subject struct {
	sandbox
	runtime string
	// hurt is set before its runtime is killed, and excuses it from then on from all but its deletion.
	hurt atomic.Bool

	state                  apiv1.SandboxState
	name, onDisk, inMemory string
}

func TestChaos(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	c, runtimes := &chaos{t: t, host: h}, []string{"gvisor", "qemu"}
	if only := os.Getenv(testhost.EnvRuntime); only != "" {
		runtimes = []string{only}
	}
	for _, name := range runtimes {
		check(t, h.api.Delete(bounded(t), h.on(t, name).id))
	}
	check(t, h.stop())
	// The first server and the last have no pools, so that they can be compared.
	noPools := []string{"--pool-mib", "0"}
	latest := h.again(t, noPools...)
	before := latest.footprint(t)

	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	var next atomic.Int64
	var clients sync.WaitGroup
	for range chaosClients {
		clients.Go(func() {
			for n := int(next.Add(1)); n <= *chaosSandboxes && !t.Failed(); n = int(next.Add(1)) {
				c.live(ctx, n, runtimes[min(len(runtimes)-1, (n%oneVMIn)/(oneVMIn-1))])
			}
		})
	}
	random, totalSteps := rand.New(rand.NewPCG(*chaosSeed, 0)), *chaosSandboxes*(callsPerLife+2)
	for kill := 1; kill <= *chaosKills && !t.Failed(); kill++ {
		for c.steps.Load() < int64(kill*totalSteps/(*chaosKills+1)) && !t.Failed() {
			select {
			case err := <-latest.exited:
				t.Errorf("the server ended by itself: %v", err)
				giveUp()
			case <-time.After(time.Millisecond):
			}
		}
		if time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond); kill%2 == 0 && c.killRuntime(random, latest.process.Process.Pid) {
			continue
		}
		latest.kill()
		if check(t, latest.stop()); kill < *chaosKills-1 {
			latest = h.again(t)
		} else {
			latest = h.again(t, noPools...)
		}
	}
	clients.Wait()

	latest.expectEmpty(t)
	for _, cell := range c.cells {
		expectFreed(t, cell)
	}
	latest.cli(t, "audit", "verify")
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		changes := latest.footprint(t)
		for what, count := range before {
			changes[what] -= count
		}
		if maps.DeleteFunc(changes, func(_ string, count int) bool { return count == 0 }); len(changes) == 0 {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the server holds more or fewer of these: %v", changes)
		}
	}
}

// footprint counts what a leak would add to: mounts, files, and the server's descriptors and threads' namespaces.
func (h *host) footprint(t *testing.T) map[string]int {
	apiConnections.CloseIdleConnections()
	proc := fmt.Sprint("/proc/", h.process.Process.Pid)
	mounts, err := os.ReadFile(proc + "/mountinfo")
	check(t, err)
	held := strings.Split(string(mounts), "\n")
	descriptors, _ := filepath.Glob(proc + "/fd/*")
	namespaces, _ := filepath.Glob(proc + "/task/*/ns/*")
	for _, link := range descriptors {
		// The database's pool keeps as many as it has needed.
		if target, _ := os.Readlink(link); !strings.Contains(target, "hutch.db") && (databases.server == nil || !strings.HasPrefix(target, "socket:")) {
			held = append(held, strings.TrimRight(target, "[0123456789]"))
		}
	}
	for _, link := range namespaces {
		if target, _ := os.Readlink(link); target != "" && !slices.Contains(held, target) {
			held = append(held, target)
		}
	}
	check(t, filepath.WalkDir(string(h.data), func(path string, _ fs.DirEntry, err error) error {
		if !strings.Contains(path, "hutch.db") {
			held = append(held, path)
		}
		return err
	}))
	counts := map[string]int{}
	for _, what := range held {
		counts[what]++
	}
	return counts
}

// killRuntime is false if no sandbox is in memory just now.
func (c *chaos) killRuntime(random *rand.Rand, server int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range random.Perm(len(c.subjects)) {
		s := c.subjects[i]
		if cell, err := runtime.Cell(s.folder()); err == nil && !s.hurt.Swap(true) {
			for _, pid := range cell.Group.Processes() {
				if pid != server { // one of whose threads is in the cgroup during a start
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
				}
			}
			return true
		}
	}
	return false
}

// again repeats a call that found no server, and so had no effect. The client itself repeats those that may have had one.
func again(ctx context.Context, call func() error) error {
	for {
		if err := call(); !errors.Is(err, syscall.ECONNREFUSED) || ctx.Err() != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (c *chaos) live(ctx context.Context, n int, runtimeName string) {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	random, api := rand.New(rand.NewPCG(*chaosSeed, uint64(n))), c.host.api
	s := &subject{sandbox: sandbox{host: c.host}, runtime: runtimeName, state: apiv1.StateRunning}
	var history []string
	step := func(name string, call func() error) {
		c.steps.Add(1)
		history = append(history, name)
		if err := again(ctx, call); err != nil && (!s.hurt.Load() || name == "delete" || ctx.Err() != nil) {
			c.t.Errorf("sandbox %d, %s on %s, after %s: %v", n, s.id, runtimeName, history, err)
		}
		if cell, err := runtime.Cell(s.folder()); err == nil {
			c.locked(func() { c.cells = append(c.cells, cell) })
		}
	}
	var creation apiv1.Accepted
	step("create", func() (err error) {
		if creation.SandboxID == "" {
			creation, err = api.BeginCreate(ctx, apiv1.CreateSandboxRequest{Template: apiv1.DefaultTemplate, Runtime: runtimeName})
		}
		if s.id = creation.SandboxID; err != nil {
			return err
		}
		return api.Wait(ctx, creation)
	})
	c.locked(func() { c.subjects = append(c.subjects, s) })
	for i := range callsPerLife {
		name, call := s.choose(ctx, random, fmt.Sprint(n, ".", i), i == callsPerLife-1)
		step(name, func() error { return errors.Join(call(), s.expectRecord(ctx)) })
	}
	c.locked(func() { c.subjects = slices.DeleteFunc(c.subjects, func(other *subject) bool { return other == s }) })
	step("delete", func() error { return api.Delete(ctx, s.id) })
}

func (c *chaos) locked(job func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	job()
}

// choose returns a call that fits the sandbox's state. The last one always looks at its files.
func (s *subject) choose(ctx context.Context, random *rand.Rand, mark string, last bool) (string, func() error) {
	moveTo := func(state apiv1.SandboxState, call func(context.Context, string) error) func() error {
		return func() error {
			if s.state = state; state == apiv1.StateStopped {
				s.inMemory = ""
			}
			return call(ctx, s.id)
		}
	}
	inMemory := s.state == apiv1.StateRunning || s.state == apiv1.StatePaused
	switch pick := random.IntN(12); {
	case last:
	case pick == 0:
		return "update", func() error { s.name = mark; return s.api.Update(ctx, s.id, apiv1.UpdateSandboxRequest{Name: &mark}) }
	case pick <= 2 && inMemory:
		return "pause", moveTo(apiv1.StatePaused, s.api.Pause)
	case pick <= 4 && inMemory:
		return "suspend", moveTo(apiv1.StateSuspended, s.api.Suspend)
	case pick == 5 && (s.runtime == "gvisor" || *chaosSandboxes > 100): // an emulated boot takes seconds
		return "stop", moveTo(apiv1.StateStopped, s.api.Stop)
	case pick == 6 && s.state != apiv1.StateStopped:
		return "fork", func() error { return s.fork(ctx, mark) }
	case pick == 7 && s.state == apiv1.StateRunning:
		return "rollback", func() error { return s.undoneMark(ctx, mark) }
	}
	wake := moveTo(apiv1.StateRunning, func(ctx context.Context, id string) error { return s.api.Wake(ctx, id, apiv1.WakeRequest{}) })
	return "command", func() error {
		if err := wake(); err != nil {
			return err
		}
		return s.mark(ctx, mark)
	}
}

// mark runs a command that shows the marks so far, adds one, and counts slowly. One that is lost or run twice shows in the next.
func (s *subject) mark(ctx context.Context, mark string) error {
	command, err := s.api.CreateCommand(ctx, s.id, script(fmt.Sprintf(
		`cat disk /dev/shm/memory 2>/dev/null; echo %s | tee -a disk >>/dev/shm/memory; seq %d; sleep .1; seq %[2]d; exit 7`, mark, countingLines)))
	if err != nil {
		return err
	}
	var output, count strings.Builder
	for i := range countingLines {
		fmt.Fprintln(&count, i+1)
	}
	exit, err := command.Copy(ctx, &output, &output)
	if want := s.onDisk + s.inMemory + count.String() + count.String(); err != nil || output.String() != want || exit.ExitCode != 7 {
		return fmt.Errorf("a command printed %q, not %q, and ended with %+v and %v", &output, want, exit, err) //nolint:errorlint // never to be repeated
	}
	s.onDisk, s.inMemory = s.onDisk+mark+"\n", s.inMemory+mark+"\n"
	return nil
}

// fork has a copy show the marks so far, and add one that the source must never see.
func (s *subject) fork(ctx context.Context, mark string) error {
	ids, err := s.api.Fork(ctx, s.id, apiv1.ForkRequest{})
	if err != nil {
		return err
	}
	copied := &subject{sandbox: sandbox{s.host, ids[0]}, onDisk: s.onDisk, inMemory: s.inMemory}
	return errors.Join(again(ctx, func() error { return copied.mark(ctx, mark) }), again(ctx, func() error { return s.api.Delete(ctx, copied.id) }))
}

// undoneMark adds a mark between a snapshot and the rollback to it.
func (s *subject) undoneMark(ctx context.Context, mark string) error {
	snapshot, err := s.api.CreateSnapshot(ctx, s.id, apiv1.CreateSnapshotRequest{})
	if err != nil {
		return err
	}
	undone := &subject{sandbox: s.sandbox, onDisk: s.onDisk, inMemory: s.inMemory}
	err = errors.Join(again(ctx, func() error { return undone.mark(ctx, mark) }), again(ctx, func() error {
		return s.api.Rollback(ctx, s.id, apiv1.RollbackRequest{SnapshotName: snapshot.ID, AutoRestart: true})
	}))
	for ctx.Err() == nil && refusal(s.api.DeleteSnapshot(ctx, snapshot.ID)).Code != apiv1.CodeNotFound {
		time.Sleep(20 * time.Millisecond)
	}
	return err
}

func (s *subject) expectRecord(ctx context.Context) error {
	var described apiv1.Sandbox
	err := again(ctx, func() (err error) { described, err = s.api.Sandbox(ctx, s.id); return err })
	if name := *cmp.Or(described.Name, new("")); err == nil && (described.State != s.state || name != s.name) {
		return fmt.Errorf("it is %s and named %q, not %s and %q: %+v", described.State, name, s.state, s.name, described.Conditions)
	}
	return err
}
