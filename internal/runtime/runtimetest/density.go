package runtimetest

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	takenMiB = 200
	keptSum  = "md5sum < /dev/shm/kept"
)

// freedMemory also frees pages that a snapshot holds data in, which its other clones must go on seeing.
func freedMemory(t *testing.T, s *suite) {
	source := s.clone(t)
	sum := source.sh(t, "seq 2000000 > /dev/shm/kept; "+keptSum)
	source.takeAndFreeMemory(t)
	source.suspend(t)

	clone := s.limitedClone(t, source.dir, runtime.Limits{})
	clone.expect(t, keptSum+"; rm /dev/shm/kept", sum)
	otherSum := clone.sh(t, "seq 7 500000 > /dev/shm/other; md5sum < /dev/shm/other")
	clone.takeAndFreeMemory(t)
	clone.suspend(t)

	s.start(t, clone.dir, s.rt.Wake).expect(t, "md5sum < /dev/shm/other", otherSum)
	s.start(t, source.dir, s.rt.Wake).expect(t, keptSum, sum)
}

func (m *machine) takeAndFreeMemory(t *testing.T) {
	t.Helper()
	const takenBytes = takenMiB << 20
	before := m.MemoryBytes()
	m.sh(t, fmt.Sprintf("dd if=/dev/zero of=/dev/shm/taken bs=1M count=%d", takenMiB))
	full := m.MemoryBytes()
	if full-before < takenBytes/2 {
		t.Fatalf("the machine used %d bytes, and %d after it filled %d", before, full, takenBytes)
	}
	m.sh(t, "rm /dev/shm/taken")
	eventually(t, "the host to get the memory back", func() bool { return m.MemoryBytes() < before+takenBytes/4 })
	t.Logf("the machine used %d MiB, then %d, then %d", before>>20, full>>20, m.MemoryBytes()>>20)
}

// idleGuest waits for a quiet spell, since a guest has work left over from its restore. A busy host only makes that easier.
// The bound allows for gVisor, which keeps a timer running for a guest with several processors.
func idleGuest(t *testing.T, s *suite) {
	const spell, allowed = 2 * time.Second, 200 * time.Millisecond
	m := s.clone(t)
	m.sh(t, "sleep 1000 >/dev/null 2>&1 &")
	cell, err := runtime.Cell(m.dir)
	check(t, err)
	if processorTime(cell) == 0 {
		t.Fatal("the machine's processor time is not counted")
	}
	eventually(t, "the guest to fall quiet", func() bool {
		before := processorTime(cell)
		time.Sleep(spell)
		used := processorTime(cell) - before
		t.Logf("it used %s in %s", used, spell)
		return used < allowed
	})
}

// processorTime asks each process, since a cell has no cgroup that counts it in version 1.
func processorTime(cell *jail.Cell) (total time.Duration) {
	const schedulerClock = 2 // as in clock_getcpuclockid
	for _, pid := range cell.Group.Processes() {
		var used unix.Timespec
		if unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}
