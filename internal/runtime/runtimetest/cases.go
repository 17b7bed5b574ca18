package runtimetest

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var cases = []struct {
	name string
	run  func(*testing.T, *suite)
}{
	{"a probe guest greets", probe},
	{"a guest has its size and devices", devices},
	{"clones are fresh and apart", freshClones},
	{"pause and resume may be repeated", pauseAndResume},
	{"wake brings back files and processes", suspendAndWake},
	{"a snapshot holds memory and files, while its source runs on", liveSnapshots},
	{"zeros take no room in a snapshot, and a VM's clones share its pages", snapshotCost},
	{"a spare gives way until it is claimed, and moves while it runs", claimedSpare},
	{"a suspended machine can be moved, and outlives its source", moved},
	{"damaged memory is refused, and the disk still boots", damagedMemory},
	{"a stop keeps every kind of file, and no process", stopAndBoot},
	{"forgetting the memory keeps the files", forget},
	{"another owner adopts a machine with its output", adopt},
	{"the channel recovers from stale bytes", staleBytes},
	{"endings are told apart", endings},
	{"limits that cannot hold are refused", refusedLimits},
	{"the host counts and limits processor time and memory", hostLimits},
	{"freed memory goes back to the host", freedMemory},
	{"an idle guest leaves the processor alone", idleGuest},
	{"a cancelled start leaves no process", cancelled},
}

func probe(t *testing.T, s *suite) {
	dir := s.newDir(t)
	live, err := s.rt.Probe(bounded(t), dir)
	check(t, err)
	defer live.Kill()
	agent, err := guest.Connect(bounded(t), live)
	check(t, err)
	agent.Close()
	ExpectConfined(t, dir)
}

func devices(t *testing.T, s *suite) {
	m := s.clone(t)
	m.expect(t, "nproc", strconv.Itoa(size.VCPU))
	m.expect(t, `awk '/MemTotal/ { print ($2 > 400 * 1024 && $2 <= 512 * 1024) }' /proc/meminfo`, "1")
	m.expect(t, `df -m --output=size / | awk 'NR == 2 { print ($1 > 200 && $1 <= 256) }'`, "1")
	m.expect(t, "ip -o -4 address show eth0 | awk '{ print $4 }'", "192.0.0.2/30")
	if s.isVM() {
		m.expect(t, "cd /sys/block; echo vd*; cat vda/ro vdb/ro", "vda vdb vdc vdd vde vdf\n1\n0")
	}
}

func freshClones(t *testing.T, s *suite) {
	before := time.Now().Unix()
	a, b := s.clone(t), s.clone(t)
	const draw = "head -c 16 /dev/urandom | od -An -tx1"
	if first := a.sh(t, draw); first == b.sh(t, draw) {
		t.Errorf("two clones both drew %s", first)
	}
	for _, m := range []*machine{a, b} {
		m.expect(t, "uname -n", m.hostname())
		m.expect(t, "cat /inherited", "from the source")
		m.expectClock(t, before)
	}
	a.sh(t, "echo changed > /inherited; echo new > /dev/shm/new; sync")
	b.expect(t, s.dropCaches()+"cat /inherited; ls /dev/shm", "from the source")
}

// expectClock allows a second either way for rounding.
func (m *machine) expectClock(t *testing.T, notBefore int64) {
	t.Helper()
	guestTime, err := strconv.ParseInt(m.sh(t, "date +%s"), 10, 64)
	if now := time.Now().Unix(); err != nil || guestTime < notBefore-1 || guestTime > now+1 {
		t.Errorf("the guest's time is %d (%v), not between %d and %d", guestTime, err, notBefore, now)
	}
}

func pauseAndResume(t *testing.T, s *suite) {
	m := s.clone(t)
	waiting := m.begin(t, "echo before; until [ -e /go ]; do sleep .1; done; echo after")
	m.pause(t)
	check(t, m.Pause(bounded(t)))
	if paused, err := m.Paused(bounded(t)); err != nil || !paused {
		t.Errorf("Paused = %v, %v after Pause", paused, err)
	}
	time.Sleep(3 * time.Second) // long enough for a clock that stood still to show
	resumed := time.Now().Unix()
	check(t, m.Resume(bounded(t)))
	check(t, m.Resume(bounded(t)))
	if paused, err := m.Paused(bounded(t)); err != nil || paused {
		t.Errorf("Paused = %v, %v after Resume", paused, err)
	}
	m.connect(t)
	m.expectClock(t, resumed)
	m.sh(t, "touch /go")
	if got := m.finish(t, waiting); got != "before\nafter" {
		t.Errorf("the command printed %q", got)
	}
}

func suspendAndWake(t *testing.T, s *suite) {
	m := s.limitedClone(t, s.source, s.gentleLimits())
	waiting := m.begin(t, "echo before; until [ -e /go ]; do sleep .1; done; echo after")
	digests := s.dropCaches() + "md5sum /file* /dev/shm/file*"
	// Twice, since the second snapshot is made over the first.
	for _, round := range []string{"1", "2"} {
		want := m.sh(t, "head -c 2M /dev/urandom | tee /file"+round+" > /dev/shm/file"+round+"; md5sum /file* /dev/shm/file*")
		m.suspend(t)
		if ending := m.awaitEnding(t); ending.Cause != runtime.CauseKilled || !runtime.Suspended(m.dir) {
			t.Fatalf("after Suspend: %v, suspended %v", ending, runtime.Suspended(m.dir))
		}
		if live, err := s.rt.Adopt(bounded(t), m.dir); live != nil || err != nil {
			t.Fatalf("Adopt of a suspended machine = %v, %v", live, err)
		}
		m = s.start(t, m.dir, s.rt.Wake)
		m.expect(t, digests, want)
		m.expectLimits(t, s.gentleLimits())
	}
	m.sh(t, "touch /go")
	if got := m.finish(t, waiting); got != "before\nafter" {
		t.Errorf("the command printed %q", got)
	}
}

func moved(t *testing.T, s *suite) {
	parent := s.limitedClone(t, s.source, s.gentleLimits())
	parent.expectLimits(t, s.gentleLimits())
	parent.sh(t, "echo in memory > /dev/shm/note")
	parent.suspend(t)
	child := s.limitedClone(t, parent.dir, runtime.Limits{})
	child.expectLimits(t, runtime.Limits{})
	check(t, os.RemoveAll(parent.dir))
	child.suspend(t)
	elsewhere := filepath.Join(s.newDir(t), "a folder, with = odd characters")
	check(t, os.Rename(child.dir, elsewhere))
	s.start(t, elsewhere, s.rt.Wake).expect(t, "cat /dev/shm/note /inherited", "in memory\nfrom the source")
}

func damagedMemory(t *testing.T, s *suite) {
	m := s.clone(t)
	m.sh(t, "echo on disk > /note; echo in memory > /dev/shm/note")
	m.suspend(t)
	files, err := filepath.Glob(filepath.Join(m.dir, runtime.SnapshotFolder, "*"))
	check(t, err)
	for _, file := range files {
		if filepath.Base(file) == runtime.ManifestFile {
			continue
		}
		check(t, os.Rename(file, file+".whole"))
		check(t, os.WriteFile(file, []byte("damaged"), 0o600))
		if live, err := s.rt.Wake(bounded(t), m.dir); err == nil {
			live.Kill()
			t.Fatalf("Wake took a damaged %s", filepath.Base(file))
		} else if !runtime.Suspended(m.dir) {
			t.Fatalf("a failed Wake (%v) lost the snapshot", err)
		}
		check(t, os.Rename(file+".whole", file))
	}
	s.start(t, m.dir, s.rt.Boot).expect(t, "cat /note; ls /dev/shm", "on disk")
}

func adopt(t *testing.T, s *suite) {
	m := s.clone(t)
	waiting := m.begin(t, "echo before; until [ -e /go ]; do sleep .1; done; echo after")
	m.agent.Close()
	m.Release()
	m = s.start(t, m.dir, s.rt.Adopt)
	m.sh(t, "touch /go")
	if got := m.finish(t, waiting); got != "before\nafter" {
		t.Errorf("the command printed %q", got)
	}
	m.Kill()
	m.Kill()
	if live, err := s.rt.Adopt(bounded(t), m.dir); live != nil || err != nil {
		t.Errorf("Adopt of a killed machine = %v, %v", live, err)
	}
}

func staleBytes(t *testing.T, s *suite) {
	m := s.clone(t)
	// A flood is under way in one direction, and half a message in the other.
	flood := m.begin(t, "yes")
	output, err := m.agent.Attach(bounded(t), flood, 0)
	check(t, err)
	_, err = output.Next()
	check(t, err)
	m.agent.Close()
	conn, err := m.Dial(bounded(t))
	check(t, err)
	_, err = conn.Write([]byte("\x00\x01\x00\x00half of a message"))
	check(t, err)
	check(t, conn.Close())
	m.connect(t)
	check(t, m.agent.Kill(bounded(t), flood))
	m.expect(t, "echo well", "well")
}

func endings(t *testing.T, s *suite) {
	if !s.isVM() {
		endingWithoutDisk(t, s)
		return
	}
	for key, want := range map[string]runtime.Cause{"c": runtime.CausePanic, "o": runtime.CausePowerOff} {
		m := s.clone(t)
		// The guest may be gone before it replies.
		_ = m.agent.Start(bounded(t), wire.Command{ID: "end", Argv: []string{"sh", "-c", "echo " + key + " > /proc/sysrq-trigger"}})
		if ending := m.awaitEnding(t); ending.Cause != want {
			t.Errorf("sysrq %s ended the machine with %+v, want %s", key, ending, want)
		}
	}
}

func cancelled(t *testing.T, s *suite) {
	for _, delay := range []time.Duration{0, time.Millisecond, 10 * time.Millisecond} {
		dir := s.newDir(t)
		ctx, cancel := context.WithTimeout(t.Context(), delay)
		live, err := s.rt.Clone(ctx, dir, s.source, runtime.Limits{})
		cancel()
		if err == nil {
			live.Kill()
		}
		if left, err := s.rt.Adopt(bounded(t), dir); left != nil || err != nil {
			t.Errorf("a start that was cancelled after %s left %v, %v", delay, left, err)
		}
	}
}
