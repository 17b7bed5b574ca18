package runtimetest

import (
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// makeFiles changes the template's files in each way that an overlay records differently, and adds every kind of file.
const makeFiles = `rm /etc/debian_version; rm -r /etc/apt; mkdir /etc/apt; echo new > /etc/apt/only; echo more >> /etc/profile
	mv /etc/skel /etc/moved; mkdir -m 2750 /kept; cd /kept; head -c 300001 /dev/urandom > data; chown 12:34 data; chmod 4711 data
	ln data /tmp/second; ln -s nowhere link; mkfifo fifo; : > empty; echo odd > "$(printf 'a\n\377')"
	truncate -s 300M sparse; echo end >> sparse; touch -d 2001-02-03 data .
	python3 -c 'import os; os.setxattr("data", "user.note", b"\0kept")'`

const listFiles = `cd /kept; ls /etc/apt; ls -A /etc/moved; ls /etc/skel /etc/debian_version 2>&1 || true
	stat -c '%n %F %a %u:%g %Y' . * /tmp/second; stat -c '%h %s' data sparse; readlink link; tail -c 4 sparse
	md5sum data a* /etc/profile /tmp/second; python3 -c 'import os; print(os.getxattr("data", "user.note"))'`

func stopAndBoot(t *testing.T, s *suite) {
	m := s.limitedClone(t, s.source, s.gentleLimits())
	want := m.sh(t, makeFiles+"; sleep 600 & echo in memory > /dev/shm/note; "+listFiles)
	m.pause(t)
	check(t, m.Stop(bounded(t)))
	if ending := m.awaitEnding(t); ending.Cause != runtime.CauseKilled || runtime.Suspended(m.dir) {
		t.Fatalf("after Stop: %v, suspended %v", ending, runtime.Suspended(m.dir))
	}
	if live, err := s.rt.Adopt(bounded(t), m.dir); live != nil || err != nil {
		t.Fatalf("Adopt of a stopped machine = %v, %v", live, err)
	}
	m = s.start(t, m.dir, s.rt.Boot)
	m.expect(t, listFiles, want)
	m.expectLimits(t, s.gentleLimits())
	m.expect(t, "pgrep -x sleep || true; ls /dev/shm; cat /inherited", "from the source")
}

func forget(t *testing.T, s *suite) {
	m := s.clone(t)
	m.sh(t, "echo on disk > /note; echo in memory > /dev/shm/note")
	m.suspend(t)
	check(t, s.rt.Forget(bounded(t), m.dir))
	check(t, s.rt.Forget(bounded(t), m.dir))
	if runtime.Suspended(m.dir) {
		t.Fatal("the machine is still suspended")
	}
	s.start(t, m.dir, s.rt.Boot).expect(t, "cat /note; ls /dev/shm", "on disk")
}

// endingWithoutDisk is for a runtime whose files end with it: a boot must not pass older ones off as the latest.
func endingWithoutDisk(t *testing.T, s *suite) {
	m := s.clone(t)
	m.suspend(t)
	m = s.start(t, m.dir, s.rt.Wake)
	// Outside the commands' cgroup the agent does not watch a process, so the host's limit must hold. The guest
	// may be gone before it replies.
	const fill = `mount -t tmpfs none /mnt; echo $$ > /sys/fs/cgroup/pids/cgroup.procs; exec dd if=/dev/zero of=/mnt/fill bs=1M count=2000`
	_ = m.agent.Start(bounded(t), wire.Command{ID: "fill", Argv: []string{"sh", "-c", fill}})
	if ending := m.awaitEnding(t); ending.Cause != runtime.CauseOutOfMemory {
		t.Errorf("the machine ended with %+v", ending)
	}
	m.Kill()
	check(t, s.rt.Forget(bounded(t), m.dir))
	if live, err := s.rt.Boot(bounded(t), m.dir); err == nil {
		live.Kill()
		t.Error("Boot took a machine whose files were lost")
	} else if errs.From(err).Class != errs.Precondition {
		t.Errorf("Boot failed with %v", err)
	}
}
