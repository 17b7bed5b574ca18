package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestSavingOnAFullDiskFailsAndLosesNothing(t *testing.T) {
	data := testhost.Data(t)
	small := filepath.Join(t.TempDir(), "small")
	onHost(t, fmt.Sprintf("mkdir %[1]s; truncate -s 16G %[1]s.img; mkfs.ext4 -q -m 0 %[1]s.img; mount -o loop,nobarrier %[1]s.img %[1]s; "+
		"cp -a --sparse=always %[2]s/. %[1]s", small, data))
	t.Cleanup(func() { _, _ = testhost.RemoveData(datadir.Dir(small)), syscall.Unmount(small, syscall.MNT_DETACH) })
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		h := ownHost(t, datadir.Dir(small), "--pool-mib", "0")
		s := h.on(t, runtimeName)
		s.sh(t, "head -c 16M /dev/urandom >/dev/shm/held; cksum /dev/shm/held >sum")
		leaveFree := func(mib int64) {
			onHost(t, fmt.Sprintf("cd %s; rm -f filler; sync -f .; fallocate -l $(($(df -m --output=avail . | tail -n 1) - %d))M filler", small, mib))
		}
		expectNoCopy := func() {
			t.Helper()
			_, err := h.api.CreateSnapshot(bounded(t), s.id, apiv1.CreateSnapshotRequest{})
			equal(t, "why a snapshot fails", refusal(err).Detail("reason"), "host_disk_full")
			copies, err := h.api.Fork(bounded(t), s.id, apiv1.ForkRequest{Count: 2})
			equal(t, "why a fork fails", fmt.Sprint(refusal(err).Detail("reason"), copies), "host_disk_full[]")
			equal(t, "the state then", s.describe(t).State, apiv1.StateRunning)
			equal(t, "the sandboxes then", h.cli(t, "ls", "-q"), s.id)
			h.expectNoSnapshots(t)
			s.sh(t, "cksum /dev/shm/held | cmp - sum")
		}

		leaveFree(4)
		equal(t, "why a suspend fails", refusal(h.api.Suspend(bounded(t), s.id)).Detail("reason"), "host_disk_full")
		expectNoCopy()

		// With room for its memory, the server finds out only midway that there is none for its files.
		h.excused = "cannot write the audit record"
		leaveFree(1024)
		s.sh(t, "tr '\\0' x </dev/zero | head -c 1M >mib; for i in $(seq 16); do cat mib; done >16; cat 16 16 16 16 16 16 16 16 16 16 16 16 >large; sync")
		stats, err := h.api.Stats(bounded(t), s.id)
		check(t, err)
		leaveFree(stats.HostMemoryBytes>>20 + 80)
		expectNoCopy()
		leaveFree(4)
		h.cli(t, "pause", s.id)
		equal(t, "why it fails for a paused one", refusal(h.api.Suspend(bounded(t), s.id)).Detail("reason"), "host_disk_full")
		equal(t, "the state then", s.describe(t).State, apiv1.StatePaused)

		leaveFree(4096)
		s.snapshot(t, "")
		h.cli(t, "suspend", s.id)
		h.cli(t, "wake", s.id)
		s.sh(t, "cksum /dev/shm/held | cmp - sum")
	})
}

// asTheAgent writes what a Python expression gives to the agent's own end of its channel.
const asTheAgent = `sudo python -c 'import ctypes, glob, os
ports = [int(path.split("/")[-1]) for path in glob.glob("/proc/1/fd/*") if "vport" in os.readlink(path)]
channel = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), ports[0], 0) if ports else os.open("/proc/1/fd/1", os.O_WRONLY)
os.write(channel, %s)'; sleep 600`

func TestAnAgentThatMisbehavesCostsOnlyItsOwnSandbox(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		h := ownHost(t, testhost.Data(t), "--runtime", runtimeName)
		neighbour := h.plain(t)
		counting := neighbour.begin(t, "echo ready; until [ -e enough ]; do sleep .2; done; echo done")
		for _, bytes := range []string{`bytes(range(256)) * 16`, `b"\xff" * 4096`} {
			s := h.plain(t)
			command, err := h.api.CreateCommand(bounded(t), s.id, script(fmt.Sprintf(asTheAgent, bytes)))
			check(t, err)
			// The host drops the session, and may then get a new one.
			exit, err := command.Follow(bounded(t), func(event apiv1.Event) error {
				if event.Type == apiv1.EventReconnecting {
					return os.ErrClosed
				}
				return nil
			})
			if err != os.ErrClosed && refusal(err).Code == "" { //nolint:errorlint // it comes back as it is
				t.Errorf("after %s the stream ended with %+v, %v", bytes, exit, err)
			}
			h.cli(t, "rm", s.id)
		}

		silent := h.plain(t)
		for _, pid := range cellOf(t, silent.folder()).Group.Processes() {
			check(t, syscall.Kill(pid, syscall.SIGSTOP))
		}
		unanswered := make(chan error)
		go func() {
			_, err := h.api.Exec(context.Background(), silent.id, script("true"), nil, nil)
			unanswered <- err
		}()
		neighbour.sh(t, "touch enough")
		_, err := counting.wait()
		check(t, err)
		equal(t, "the neighbour's output", counting.output.String(), "ready\ndone\n")
		h.cli(t, "rm", silent.id, neighbour.id)
		equal(t, "whether the silent one's command was refused", refusal(<-unanswered).Code != "", true)
		h.expectEmpty(t)
	})
}
