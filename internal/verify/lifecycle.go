package verify

import (
	"io"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

func jailed(t *trial) {
	s := t.create(nil)
	s.expectWell("its creation")
	flaws, err := runtime.Flaws(s.folder())
	t.check(err)
	t.expect(len(flaws) == 0, "%v", flaws)
}

func keptState(t *trial) {
	s, mark := t.create(nil), canary()
	command, _ := s.begin(asRoot(`echo "$1" | tee /kept >/dev/shm/kept; echo ready; exec sleep 600`, mark))
	t.check(t.API.Suspend(t.ctx, s.ID))
	t.check(t.API.Wake(t.ctx, s.ID, apiv1.WakeRequest{}))
	got := s.exec(asRoot("cat /kept /dev/shm/kept"))
	t.expect(got.output == mark+"\n"+mark, "reading a file and one in memory ended with %v", got)
	process, err := t.API.Process(t.ctx, s.ID, command.ID)
	t.expect(err == nil && process.ExitCode == nil, "a process did not outlast the suspension: %v", err)
}

func staleIDs(t *trial) {
	s := t.create(nil)
	command, _ := s.begin(asRoot("echo ready; sleep 600"))
	_, attach := s.attach()
	t.check(t.API.Delete(t.ctx, s.ID))
	_, describing := t.API.Sandbox(t.ctx, s.ID)
	_, running := t.API.Exec(t.ctx, s.ID, asRoot("true"), io.Discard, io.Discard)
	_, reading := t.API.Files(s.ID, apiv1.FileAccess{}).Stat(t.ctx, "/")
	for what, err := range map[string]error{
		"describing it": describing, "a command": running, "a file": reading,
		"a kill": t.API.Kill(t.ctx, s.ID, command.ID), "a wake": t.API.Wake(t.ctx, s.ID, apiv1.WakeRequest{}),
	} {
		t.skipIfForbidden(err)
		t.expect(refusal(err).Code == apiv1.CodeNotFound, "after a sandbox's deletion, %s got %v", what, err)
	}
	t.expectRefused("a deleted sandbox's stream", *attach.EventsURL, attach.Token)
}

func nothingLeft(t *trial) {
	s := t.create(nil)
	dir := s.folder()
	s.begin(asRoot("head -c 1M /dev/urandom >/left; setsid sleep 600 & echo ready; sleep 600"))
	cell, err := runtime.Cell(dir)
	t.check(err)
	t.check(t.API.Delete(t.ctx, s.ID))
	t.expect(!fsutil.Exists(dir), "%s is left", dir)
	left := cell.Remains()
	t.expect(len(left) == 0, "these are left: %v", left)
}
