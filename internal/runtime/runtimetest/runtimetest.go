// Package runtimetest is the suite that every runtime passes, with real guests. Only what concerns a VM's devices is
// asked by isolation.
package runtimetest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// patience only keeps a broken runtime from hanging the suite. It allows for a guest within an emulated host.
const patience = 4 * time.Minute

var size = runtime.Size{VCPU: 2, MemoryMiB: 512, DiskMiB: 256}

// suite holds one booted and suspended machine, which the cases clone.
type suite struct {
	rt     runtime.Runtime
	data   datadir.Dir
	source string
}

// Run runs the suite in a data folder that has a kernel and the template "base".
func Run(t *testing.T, data datadir.Dir, rt runtime.Runtime) {
	s := &suite{rt: rt, data: data}
	parts, err := rt.Inspect()
	check(t, err)
	t.Logf("%s %s, kernel %s", rt.Kind(), parts.RuntimeVersion, parts.KernelRelease)
	s.source = s.bootSource(t)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(t, s) })
	}
}

func (s *suite) bootSource(t *testing.T) string {
	templates := image.NewStore(s.data.Templates())
	template, err := templates.Resolve("base")
	check(t, err)
	rootImage, err := templates.RootImage(t.Context(), template)
	check(t, err)
	dir := s.newDir(t)
	check(t, s.rt.Format(bounded(t), dir, size, rootImage))
	m := s.start(t, dir, s.rt.Boot)
	m.sh(t, "echo from the source > /inherited")
	m.suspend(t)
	return dir
}

// isVM says whether the guest has a kernel of its own, with block devices, a page cache and a power switch.
func (s *suite) isVM() bool { return s.rt.Kind().Isolation != runtime.IsolationAppKernel }

// dropCaches starts a script that must read files from the disk.
func (s *suite) dropCaches() string {
	if s.isVM() {
		return "echo 3 > /proc/sys/vm/drop_caches; "
	}
	return ""
}

func (s *suite) newDir(t *testing.T) string {
	dir := filepath.Join(s.data.Sandboxes(), uuid.NewString())
	check(t, os.MkdirAll(dir, 0o700))
	return dir
}

// machine is a live machine, and a session with its agent.
type machine struct {
	runtime.Machine
	dir   string
	agent *guest.Client
}

func (s *suite) start(t *testing.T, dir string, how func(context.Context, string) (runtime.Machine, error)) *machine {
	t.Helper()
	live, err := how(bounded(t), dir)
	check(t, err)
	if live == nil {
		t.Fatal("no machine lives in the folder")
	}
	t.Cleanup(live.Kill)
	m := &machine{Machine: live, dir: dir}
	m.connect(t)
	ExpectConfined(t, dir)
	return m
}

func (s *suite) clone(t *testing.T) *machine {
	t.Helper()
	return s.limitedClone(t, s.source, runtime.Limits{})
}

func (m *machine) connect(t *testing.T) {
	t.Helper()
	agent, err := guest.Connect(bounded(t), m)
	check(t, err)
	t.Cleanup(agent.Close)
	check(t, agent.Configure(bounded(t), m.hostname()))
	m.agent = agent
}

func (m *machine) hostname() string { return filepath.Base(m.dir) }

func (m *machine) pause(t *testing.T) {
	t.Helper()
	check(t, m.agent.Freeze(bounded(t), true))
	m.agent.Close()
	check(t, m.Pause(bounded(t)))
}

func (m *machine) suspend(t *testing.T) {
	t.Helper()
	m.pause(t)
	check(t, m.Suspend(bounded(t)))
}

// begin starts a script as root.
func (m *machine) begin(t *testing.T, script string) (id string) {
	t.Helper()
	id = uuid.NewString()
	check(t, m.agent.Start(bounded(t), wire.Command{ID: id, Argv: []string{"/bin/sh", "-ec", script}}))
	return id
}

// finish returns all that a script printed, which must succeed.
func (m *machine) finish(t *testing.T, id string) string {
	t.Helper()
	var output strings.Builder
	exit, err := m.agent.Drain(bounded(t), id, func(e guest.Event) { output.Write(e.Data) })
	if err != nil || exit.Code != 0 || exit.Signal != 0 {
		t.Fatalf("the script ended with %+v, %v: %s", exit, err, output.String())
	}
	return strings.TrimSpace(output.String())
}

func (m *machine) sh(t *testing.T, script string) string {
	t.Helper()
	return m.finish(t, m.begin(t, script))
}

func (m *machine) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := m.sh(t, script); got != want {
		t.Errorf("%s\ngave %q, want %q", script, got, want)
	}
}

func (m *machine) awaitEnding(t *testing.T) runtime.Ending {
	t.Helper()
	select {
	case <-m.Done():
	case <-bounded(t).Done():
		t.Fatal("the machine did not end")
	}
	return m.Ending()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for ctx := bounded(t); !holds(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
