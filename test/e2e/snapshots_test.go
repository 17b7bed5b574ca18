package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// drawing keeps a secret in a process's memory alone. Asked, it shows that and what it has drawn since.
const drawing = `mkfifo /tmp/ask /tmp/answer; python3 -c '
import os, uuid
kept = os.urandom(8).hex()
while True:
    open("/tmp/ask").read()
    open("/tmp/answer", "w").write(f"{kept} {os.urandom(8).hex()} {uuid.uuid4()}")' >/dev/null 2>&1 &`

const ask = "echo >/tmp/ask; cat /tmp/answer"

func (s sandbox) snapshot(t testing.TB, label string) apiv1.Snapshot {
	t.Helper()
	snapshot, err := s.api.CreateSnapshot(bounded(t), s.id, apiv1.CreateSnapshotRequest{Label: label})
	check(t, err)
	t.Cleanup(func() { _ = s.api.DeleteSnapshot(context.Background(), snapshot.ID) }) // the test may have
	return snapshot
}

// made takes the IDs that a command of the CLI prints.
func (h *host) made(t testing.TB, args ...string) (all []sandbox) {
	t.Helper()
	for id := range strings.FieldsSeq(h.cli(t, args...)) {
		t.Cleanup(func() { _ = h.api.Delete(context.Background(), id) })
		all = append(all, sandbox{h, id})
	}
	return all
}

func (s sandbox) keptSecret(t testing.TB) string {
	t.Helper()
	return strings.Fields(s.sh(t, ask))[0]
}

func (s sandbox) expectHostsTime(t *testing.T) {
	t.Helper()
	before := time.Now().Unix()
	shown, err := strconv.ParseInt(s.sh(t, "date +%s"), 10, 64)
	if after := time.Now().Unix(); err != nil || shown < before-1 || shown > after+1 {
		t.Errorf("the guest's time is %d (%v), not between %d and %d", shown, err, before, after)
	}
}

func (h *host) expectNoSnapshots(t testing.TB) {
	t.Helper()
	for s, err := range h.api.Snapshots(bounded(t)) {
		t.Errorf("a snapshot is left: %+v, %v", s, err)
	}
	eventually(t, "the snapshots' files to go", func() bool {
		left, err := os.ReadDir(h.data.Snapshots())
		return err == nil && len(left) == 0
	})
}

// TestForksAreLiveAndApart also runs on Firecracker.
func TestForksAreLiveAndApart(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		h := ownHost(t, testhost.Data(t))
		parent := h.create(t, apiv1.CreateSandboxRequest{
			Runtime: runtimeName, Name: "parent", Env: map[string]string{"A": "a", "B": "b"}, Metadata: map[string]any{"team": "x"},
			Lifetime: apiv1.Duration(time.Hour),
		})
		parent.sh(t, "echo inherited >file; "+drawing)
		kept := parent.keptSecret(t)
		// A loop would keep a core busy in each emulated copy.
		waiting := parent.begin(t, "mkfifo /tmp/go; echo before; read _ </tmp/go; echo after")

		count := 8
		if os.Getenv(testhost.EnvRuntime) != "" {
			count = 3 // a guest within an emulated host is slow
		}
		copies := h.made(t, "fork", parent.id, "-n", fmt.Sprint(count), "-e", "B=own", "--metadata", "try=1")
		equal(t, "the copies", len(copies), count)
		h.expectNoSnapshots(t)
		seen := map[string]bool{}
		for _, s := range append(copies, parent) {
			s.expectHostsTime(t)
			drawn := strings.Fields(s.sh(t, ask+"; echo; uname -n; cat /proc/sys/kernel/random/uuid; uname -n | tee -a file >/dev/shm/mine; "+
				"python3 -Sc 'import _random; print(_random.Random().random())'"))
			equal(t, "what its process has kept", drawn[0], kept)
			for _, value := range drawn[1:] {
				equal(t, "whether another sandbox had "+value, seen[value], false)
				seen[value] = true
			}
		}
		first, described := copies[0], copies[0].describe(t)
		equal(t, "a copy", fmt.Sprint(described.ParentID, described.Name, described.Metadata, described.Deadline),
			fmt.Sprint(parent.id, (*string)(nil), map[string]any{"team": "x", "try": "1"}, parent.describe(t).Deadline))
		equal(t, "its environment", first.sh(t, "echo $A $B"), "a own")
		// The parent's command runs in the copy too, but its session and token are the parent's alone.
		h.call(t, http.MethodGet, first.path()+"/processes/"+waiting.id, "").expect(t, http.StatusOK)
		h.call(t, http.MethodPost, first.path()+"/sessions/"+waiting.id+":attach", "").expect(t, http.StatusNotFound)

		parent.sh(t, "touch go; echo >/tmp/go")
		_, err := waiting.wait()
		check(t, err)
		equal(t, "the parent's command, across the fork", waiting.output.String(), "before\nafter\n")
		h.cli(t, "rm", parent.id)
		h.cli(t, "suspend", first.id)
		ofSuspended := h.made(t, "fork", first.id)[0]
		equal(t, "the state of a suspended source", first.describe(t).State, apiv1.StateSuspended)
		equal(t, "what a copy of a copy has kept", ofSuspended.keptSecret(t), kept)
		for _, s := range copies[1:3] {
			name := s.sh(t, "uname -n")
			equal(t, "a copy's files", s.sh(t, "cat file /dev/shm/mine; test ! -e go"), "inherited\n"+name+"\n"+name)
		}
	})
}

// TestSnapshotsOutlastTheirSandboxAndTheServer also runs on Firecracker.
func TestSnapshotsOutlastTheirSandboxAndTheServer(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		h := ownHost(t, testhost.Data(t))
		s := h.on(t, runtimeName)
		s.sh(t, "echo first >file; sudo rm /usr/bin/yes; sudo mv /usr/share/git-core /usr/share/moved; "+drawing)
		kept := s.keptSecret(t)
		first := s.snapshot(t, "start")
		equal(t, "the snapshot", fmt.Sprint(first.SnapshotType, first.SandboxID, *first.Label, first.Runtime), fmt.Sprint(apiv1.SnapshotFull, s.id, "start", runtimeName))
		s.sh(t, "echo second >file")
		second := s.snapshot(t, "")
		doomed := s.begin(t, "echo running; sleep 600")

		h.cli(t, "rollback", s.id, "start")
		_, err := doomed.wait()
		equal(t, "why a later command's stream ended", refusal(err).Detail("reason"), "rolled_back")
		equal(t, "what is back", s.sh(t, "cat file; pgrep -c sleep || true"), "first\n0")
		equal(t, "what its process has kept", s.keptSecret(t), kept)
		s.expectHostsTime(t)
		h.cli(t, "rollback", s.id, second.ID, "--no-start")
		equal(t, "the state without a start", s.describe(t).State, apiv1.StateSuspended)
		h.cli(t, "snapshot", "rm", second.ID)
		h.cli(t, "wake", s.id)
		equal(t, "the file after going forward again", s.sh(t, "cat file"), "second")
		h.cli(t, "rm", s.id)

		small, err := h.api.CompressSnapshot(bounded(t), first.ID)
		if check(t, err); !small.Compressed || small.SizeBytes > first.SizeBytes/2 {
			t.Errorf("%d bytes became %+v", first.SizeBytes, small)
		}
		h.kill()
		h = h.again(t)
		contains(t, "the list", h.cli(t, "snapshot", "ls", "--sandbox", s.id), "compressed")
		time.Sleep(time.Until(first.CreatedAt.Add(4 * time.Second))) // long enough for a clock that stood still to show
		child := h.made(t, "create", "--snapshot", first.ID)[0]
		child.expectHostsTime(t)
		equal(t, "what a new sandbox's process has kept", child.keptSecret(t), kept)
		child.sh(t, "echo third >file")
		h.cli(t, "rollback", child.id, first.ID)

		h.cli(t, "snapshot", "save", first.ID, "saved")
		h.cli(t, "snapshot", "rm", first.ID)
		h.expectNoSnapshots(t)
		equal(t, "the file, without the snapshot", child.sh(t, "cat file"), "first")
		// The template's files are the same on any runtime, and gVisor boots soonest.
		equal(t, "the saved template", h.cli(t, "run", "--template", "saved", "--runtime", cmp.Or(os.Getenv(testhost.EnvRuntime), "gvisor"), "--", "sh", "-c",
			"cat file; stat -c %U file; ls /usr/bin/yes /usr/share/git-core /usr/share/moved/contrib -d 2>/dev/null; pgrep -c python3 || true"),
			"first\nuser\n/usr/share/moved/contrib\n0")
		template, err := h.api.Template(bounded(t), "saved")
		if check(t, err); template.Variants[0].Layers[1].SizeBytes > 1<<20 {
			t.Errorf("its own layer has more than what changed: %+v", template.Variants[0].Layers)
		}
	})
}

func TestASnapshotOfAStoppedSandboxHasItsFiles(t *testing.T) {
	h := sharedHost(t)
	s := h.plain(t)
	s.sh(t, "echo kept >file; echo gone >/dev/shm/file")
	full := s.snapshot(t, "")
	h.cli(t, "stop", s.id)
	disk := s.snapshot(t, "")
	equal(t, "its type", disk.SnapshotType, apiv1.SnapshotDisk)
	for _, args := range [][]string{{"fork", s.id}, {"create", "--snapshot", disk.ID}, {"create", "--snapshot", full.ID, "--discard-memory"}} {
		equal(t, fmt.Sprint("the files after ", args), h.made(t, args...)[0].sh(t, "cat file; ls /dev/shm"), "kept")
	}
	h.call(t, http.MethodPost, "/v1/run", `{"snapshot":"`+full.ID+`","command":["cat","/dev/shm/file"]}`).expect(t, http.StatusOK, "stdout", "gone\n")
	h.cli(t, "rollback", s.id, full.ID)
	equal(t, "its memory", s.sh(t, "cat /dev/shm/file"), "gone")
	h.cli(t, "rollback", s.id, disk.ID, "--no-start")
	equal(t, "its condition", fmt.Sprint(s.describe(t).Conditions), "[{ready false stopped }]")
}

// TestACopyHasThePolicyButNotTheConnections also runs on Firecracker.
func TestACopyHasThePolicyButNotTheConnections(t *testing.T) {
	eachRuntime(t, func(t *testing.T, runtimeName string) {
		n := connect(t)
		h := n.host(t, "")
		s := n.guest(t, h, runtimeName, "--allow echo.test:7")
		s.sh(t, `mkfifo /tmp/more
			bash -c 'exec 3<>/dev/tcp/echo.test/7; echo ping >&3; cat /tmp/more >&3 & exec cat <&3' >/tmp/held 2>&1 &
			until [ -s /tmp/held ]; do sleep .1; done`)
		snapshot := s.snapshot(t, "")
		awaitWords := func(words string) attempt {
			return attempt{"timeout 30 sh -c 'until grep " + words + " /tmp/held; do sleep .1; done'", words, ""}
		}
		h.made(t, "fork", s.id)[0].try(t, awaitWords("reset"), attempt{"tcp echo.test 7", "ping", ""})
		s.sh(t, "echo still >/tmp/more")
		s.try(t, awaitWords("still"))
		h.made(t, "create", "--snapshot", snapshot.ID)[0].try(t,
			awaitWords("reset"), attempt{"get http://echo.test/", "Could not resolve", "dns echo.test not_allowed"})
	})
}

func TestCopiesMaskWhatTheirSourcesCommandsDid(t *testing.T) {
	h := sharedHost(t)
	s := h.create(t, apiv1.CreateSandboxRequest{Env: map[string]string{"KEY": "sandboxs-value"}, Redact: []string{"sandboxs-value"}})
	running, err := h.api.CreateCommand(bounded(t), s.id,
		apiv1.CreateCommandRequest{Command: []string{"sh", "-c", "sleep 600; : commands-value"}, Redact: []string{"commands-value"}, Detach: true})
	check(t, err)
	ended, err := h.api.CreateCommand(bounded(t), s.id, apiv1.CreateCommandRequest{Command: []string{"echo", "ended-value"}, Redact: []string{"ended-value"}})
	check(t, err)
	_, err = ended.Copy(bounded(t), io.Discard, io.Discard)
	check(t, err)
	snapshot := s.snapshot(t, "")
	copies := append(h.made(t, "fork", s.id), h.made(t, "create", "--snapshot", snapshot.ID)...)
	h.call(t, http.MethodPost, s.path()+"/processes/"+running.ID+":kill", "").expect(t, http.StatusOK)
	h.cli(t, "rollback", s.id, snapshot.ID)
	for _, c := range append(copies, s) {
		shown := c.sh(t, "echo $KEY; pgrep -af 'sleep 600[;]'") + h.cli(t, "ps", c.id)
		if strings.Contains(shown, "-value") || strings.Count(shown, "**************") != 3 {
			t.Errorf("a copy shows %s", shown)
		}
		h.call(t, http.MethodGet, c.path()+"/processes/"+ended.ID, "").expect(t, http.StatusOK, "command.1", "***********")
	}
}

// waitingCalls makes calls that nothing is to end, straight from the C library, and says how any does.
const waitingCalls = `mkfifo /tmp/fifo; python3 -c '
import ctypes, socket, threading
libc, listener = ctypes.CDLL(None, use_errno=True), socket.create_server(("127.0.0.1", 0))
def wait(name, *args): print(name, getattr(libc, name)(*args), ctypes.get_errno(), flush=True)
for call in [("accept", listener.fileno(), None, None), ("open", b"/tmp/fifo", 0), ("pause",),
        ("msgrcv", libc.msgget(0, 0o1600), ctypes.create_string_buffer(16), 8, ctypes.c_long(0), 0)]:
    threading.Thread(target=wait, args=call).start()
print("waiting", flush=True)' >/tmp/ended 2>&1 & until [ -s /tmp/ended ]; do sleep .1; done; sleep .3`

func TestCallsThatWaitOutlastAFork(t *testing.T) {
	h := sharedHost(t)
	s := h.plain(t)
	s.sh(t, waitingCalls)
	for _, c := range append(h.made(t, "fork", s.id), s) {
		equal(t, "the calls that ended", c.sh(t, "sleep .3; cat /tmp/ended"), "waiting")
	}
}

func TestADamagedSnapshotCostsNoSandboxAndKeepsItsFiles(t *testing.T) {
	h := sharedHost(t)
	s := h.plain(t)
	s.sh(t, "echo first >file")
	snapshot := s.snapshot(t, "").ID
	s.sh(t, "echo second >file")
	folder := h.data.Snapshots() + "/" + snapshot
	for _, prepare := range []string{"inspect", "compress"} {
		h.cli(t, "snapshot", prepare, snapshot)
		onHost(t, "cd "+folder+"/snapshot; truncate -s -100 $(ls -S | grep -v base | head -n 1)")
		err := h.api.Rollback(bounded(t), s.id, apiv1.RollbackRequest{SnapshotName: snapshot, AutoRestart: true})
		equal(t, "why a rollback fails", refusal(err).Detail("reason"), "memory_not_restorable")
		equal(t, "the sandbox then", s.sh(t, "cat file"), "second")
		_, err = h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Snapshot: snapshot})
		equal(t, "why a create fails", refusal(err).Detail("reason"), "memory_not_restorable")
		equal(t, "the files", h.cli(t, "run", "--snapshot", snapshot, "--discard-memory", "--", "cat", "file"), "first")
	}
	check(t, os.RemoveAll(folder))
	h.call(t, http.MethodGet, "/v1/snapshots/"+snapshot, "").expect(t, http.StatusOK, "state", "failed")
}

func TestBadSnapshotRequestsAreRefusedAtOnce(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	small := h.project(t, "small")
	h.cli(t, "project", "update", "small", "--sandboxes", "3", "--snapshots", "1")
	s, other := small.plain(t), small.plain(t)
	snapshot := s.snapshot(t, "").ID
	from := func(more string) string { return `{"snapshot":"` + snapshot + `"` + more + `}` }
	for _, c := range []struct {
		path, body string
		status     int
		words      string
	}{
		{s.path() + "/snapshots", `{}`, http.StatusTooManyRequests, "quota of snapshots"},
		{s.path() + "/snapshots", `{"label":"snap_x"}`, http.StatusBadRequest, "label"},
		{s.path() + ":fork", `{"count":2}`, http.StatusTooManyRequests, "quota of sandboxes"},
		{s.path() + ":fork", `{"count":101}`, http.StatusBadRequest, "from 1 to 100"},
		{s.path() + ":fork", `{"network_policy":{}}`, http.StatusUnprocessableEntity, "network_policy"},
		{s.path() + ":rollback", `{}`, http.StatusBadRequest, "snapshot_name"},
		{s.path() + ":rollback", `{"snapshot_name":"nothing"}`, http.StatusNotFound, "label"},
		{other.path() + ":rollback", `{"snapshot_name":"` + snapshot + `"}`, http.StatusBadRequest, "another sandbox"},
		{"/v1/sandboxes", from(`,"template":"base"`), http.StatusBadRequest, "template"},
		{"/v1/sandboxes", from(`,"resources":{"memory_mib":2048}`), http.StatusBadRequest, "the snapshot's, 1024"},
		{"/v1/sandboxes", `{"snapshot":"../boot"}`, http.StatusBadRequest, "not an ID"},
		{"/v1/sandboxes", `{"template":"base","discard_memory":true}`, http.StatusBadRequest, "needs a snapshot"},
		{"/v1/snapshots/" + snapshot + ":save_template", `{"name":"base"}`, http.StatusForbidden, "all projects share"},
	} {
		got := visit(t, http.MethodPost, h.url+c.path, c.body, "Authorization", "Bearer "+small.token)
		if got.status != c.status || !strings.Contains(got.text, c.words) {
			t.Errorf("%s %s gave %d %s", c.path, c.body, got.status, got.text)
		}
	}
	h.call(t, http.MethodPost, "/v1/sandboxes", from("")).expect(t, http.StatusNotFound)
	_, err := small.bound(t, apiv1.Bounds{MemoryMiB: 512}).api.Create(bounded(t), apiv1.CreateSandboxRequest{Snapshot: snapshot})
	equal(t, "why a token for smaller sandboxes cannot use it", refusal(err).Detail("reason"), apiv1.ReasonBeyondBounds)
	_, err = small.bound(t, apiv1.Bounds{SandboxID: s.id}).api.Fork(bounded(t), s.id, apiv1.ForkRequest{})
	equal(t, "why one sandbox's token cannot fork", refusal(err).Detail("reason"), apiv1.ReasonBeyondBounds)
	_, err = small.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeCreate}}).api.Fork(bounded(t), s.id, apiv1.ForkRequest{})
	equal(t, "what else a fork needs", refusal(err).Detail("scope"), string(apiv1.ScopeManage))
	_, err = small.minted(t, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeRun}}).api.Run(bounded(t),
		apiv1.RunRequest{Snapshot: snapshot, CreateCommandRequest: script("true")})
	equal(t, "what else a run from it needs", refusal(err).Detail("scope"), string(apiv1.ScopeCreate))
	check(t, errors.Join(small.api.Delete(bounded(t), s.id), small.api.Delete(bounded(t), other.id)))
	contains(t, "why the project stays", refusal(h.api.DeleteProject(bounded(t), "small")).Message, "has snapshots (1)")
}
