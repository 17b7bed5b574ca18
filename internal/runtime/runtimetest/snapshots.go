package runtimetest

import (
	"context"
	"io/fs"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

func (s *suite) snapshot(t *testing.T, m *machine, brief bool) (dir string) {
	t.Helper()
	dir = s.newDir(t)
	m.pause(t)
	finish, err := m.Snapshot(bounded(t), dir, brief)
	check(t, err)
	check(t, m.Resume(bounded(t)))
	m.connect(t)
	m.sh(t, "echo later | tee /late > /dev/shm/late; sync")
	check(t, finish())
	m.sh(t, "rm /late /dev/shm/late")
	return dir
}

func liveSnapshots(t *testing.T, s *suite) {
	m := s.clone(t)
	waiting := m.begin(t, "echo before; until [ -e /go ]; do sleep .1; done; echo after")
	digests := s.dropCaches() + "md5sum /file /dev/shm/*; test ! -e /late"
	first := m.sh(t, "head -c 2M /dev/urandom | tee /file > /dev/shm/file; "+digests)
	kept := s.snapshot(t, m, false)
	// A clone's snapshot is a diff over a diff, in which pages that had data have become zeros.
	child := s.limitedClone(t, kept, runtime.Limits{})
	child.expect(t, digests, first)
	second := child.sh(t, "dd if=/dev/zero of=/dev/shm/file bs=1M count=1 conv=notrunc status=none; echo more >> /file; "+digests)
	grandchild := s.limitedClone(t, s.snapshot(t, child, true), runtime.Limits{})
	child.Kill()
	grandchild.expect(t, digests, second)
	grandchild.sh(t, "touch /go")
	if got := grandchild.finish(t, waiting); got != "before\nafter" {
		t.Errorf("in a copy of a copy, the command printed %q", got)
	}
	grandchild.Kill()

	// The source can be saved again, and has seen none of that.
	m.suspend(t)
	m = s.start(t, m.dir, s.rt.Wake)
	m.expect(t, digests+"; test ! -e /go", first)
	m.Kill()

	for _, start := range []func(context.Context, string) (runtime.Machine, error){s.rt.Wake, s.rt.Boot} {
		dir := s.newDir(t)
		check(t, s.rt.Copy(bounded(t), dir, kept))
		copied := s.start(t, dir, start)
		copied.expect(t, "md5sum /file; echo spoilt > /file; sync", first[:len("0123456789abcdef0123456789abcdef  /file")])
		copied.Kill()
	}
}

func snapshotCost(t *testing.T, s *suite) {
	const eachBytes = 64 << 20
	m := s.clone(t)
	m.sh(t, "yes | head -c 1M >/dev/shm/mib; for i in $(seq 64); do echo /dev/shm/mib; done | xargs cat >/dev/shm/data; "+
		"dd if=/dev/zero of=/dev/shm/zeros bs=1M count=64 status=none")
	dir := s.snapshot(t, m, true)
	var ownBytes int64
	check(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 {
			ownBytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	if ownBytes < eachBytes || ownBytes > eachBytes*3/2 {
		t.Errorf("%d bytes of data and as many of zeros take %d", eachBytes, ownBytes)
	}
	if !s.isVM() {
		return
	}
	clone := s.limitedClone(t, dir, runtime.Limits{})
	before := clone.MemoryBytes()
	clone.sh(t, "cat /dev/shm/data >/dev/null")
	if grown := clone.MemoryBytes() - before; grown > eachBytes/2 || before > m.MemoryBytes()-eachBytes {
		t.Errorf("a clone has %d bytes of its own, and %d more once it has read the data; its source has %d", before, grown, m.MemoryBytes())
	}
}

func claimedSpare(t *testing.T, s *suite) {
	before := s.newDir(t)
	check(t, runtime.MarkSpare(before))
	m := s.start(t, before, func(ctx context.Context, dir string) (runtime.Machine, error) {
		return s.rt.Clone(ctx, dir, s.source, runtime.Limits{})
	})
	cell, err := runtime.Cell(before)
	check(t, err)
	yielded := cell.Group.Yields()
	m.dir = filepath.Join(filepath.Dir(before), "claimed-"+filepath.Base(before))
	check(t, m.Claim(m.dir))
	if !yielded || cell.Group.Yields() || fsutil.Exists(before) {
		t.Errorf("it gave way: %v before, and %v after; its old folder exists: %v", yielded, cell.Group.Yields(), fsutil.Exists(before))
	}
	ExpectConfined(t, m.dir)
	m.sh(t, "echo mine > /dev/shm/file")
	m.suspend(t)
	if left := cell.Remains(); len(left) > 0 {
		t.Errorf("its suspend left %v", left)
	}
	s.start(t, m.dir, s.rt.Wake).expect(t, "cat /dev/shm/file", "mine")
	if cell, err = runtime.Cell(m.dir); err != nil || cell.Group.Yields() {
		t.Errorf("it gives way again after a wake (%v)", err)
	}
}
