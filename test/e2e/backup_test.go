package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/backup"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// counting keeps its number in memory alone, so its logs have a gap or a repeat unless they were saved at the same moment as that.
const counting = `echo counting; i=0; while :; do i=$((i + 1)); echo $i >>/log; [ ! -d /data ] || echo $i >>/data/log; sleep .2; done`

// smallHost has only a small base, since all that it has is to be packed.
func smallHost(t *testing.T) *host {
	data, root := testhost.Data(t), filepath.Join(t.TempDir(), "root.tar")
	check(t, errors.Join(os.RemoveAll(data.Templates()), os.WriteFile(root, smallRootTar(t), 0o600)))
	(&host{data: data}).cli(t, "template", "import", "base", root)
	return ownHost(t, data, "--pool-mib", "0")
}

func (h *host) counter(t *testing.T, runtimeName string, flags ...string) sandbox {
	s := sandbox{h, h.cli(t, append([]string{"create", "--runtime", runtimeName, "--memory", "192"}, flags...)...)}
	h.cli(t, "exec", "-d", "--user", "root", s.id, "--", "sh", "-c", counting)
	eventually(t, "the count", func() bool { return s.sh(t, "cat /log || :") != "" })
	return s
}

func (s sandbox) expectCounting(t *testing.T, logs ...string) {
	t.Helper()
	s.cli(t, "wake", s.id)
	for _, log := range logs {
		before := s.sh(t, "cat "+log)
		eventually(t, "a longer "+log, func() bool { return len(s.sh(t, "cat "+log)) > len(before) })
		for i, number := range strings.Fields(s.sh(t, "cat "+log)) {
			if number != strconv.Itoa(i+1) {
				t.Fatalf("line %d of %s in %s is %q", i+1, log, s.id, number)
			}
		}
	}
}

func (h *host) restoreBeside(t *testing.T, file, stdin string) (data datadir.Dir, manifest backup.Manifest) {
	data = h.data + "-restored"
	t.Cleanup(func() { check(t, testhost.RemoveData(data)) })
	restore := prepare(t, data, testhost.Program("hutch"), "restore", "--json", file)
	restore.Stdin = strings.NewReader(stdin)
	check(t, json.Unmarshal([]byte(testhost.Output(t, restore)), &manifest))
	check(t, testhost.Share(h.data.Probes(), data.Probes())) // only to save time
	if os.Getenv(envPostgreSQL) != "" {
		(&host{data: data}).cli(t, "migrate")
	}
	return data, manifest
}

func TestABackupOfALiveServerGoesOnElsewhere(t *testing.T) {
	h := smallHost(t)
	var live []sandbox
	eachRuntime(t, func(_ *testing.T, runtimeName string) {
		h.volume(t, runtimeName, runtimeName)
		live = append(live, h.counter(t, runtimeName, "--volume", runtimeName+":/data"))
	})
	// The rest is copied as for a snapshot, which has tests on every runtime.
	runtimeName := live[0].describe(t).Runtime
	doomed, stopped, suspended := h.counter(t, runtimeName), h.counter(t, runtimeName), h.counter(t, runtimeName)
	snapshot, free := doomed.snapshot(t, "kept"), h.volume(t, runtimeName, "free")
	h.cli(t, "run", "--runtime", runtimeName, "--memory", "192", "--volume", "free:/data", "--", "sh", "-c", "echo kept >/data/note")
	h.cli(t, "suspend", suspended.id)
	h.cli(t, "stop", stopped.id)
	h.setSecret(t, "KEY", apiKey)
	token, unused := h.cli(t, "token", "create"), h.unusedHook(t)

	if runtimeName == "gvisor" { // only to save time, since no VM boots from here on
		onHost(t, "cd '"+h.data.Kernels()+"'/*/; rm -r vmlinux modules/kernel; echo kernel >vmlinux")
	}
	file := filepath.Join(t.TempDir(), "backup")
	var meddlers sync.WaitGroup
	for _, meddle := range []string{"rm " + doomed.id, "snapshot rm " + snapshot.ID, "volume rm " + free.Name, "wake " + suspended.id, "template prune"} {
		meddlers.Go(func() {
			for !fsutil.Exists(h.data.BackupStage().Database()) && !fsutil.Exists(file) && t.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
			got := hutch(t, h.data, strings.Fields(meddle)...)
			equal(t, meddle+": "+got.stderr, got.code, 0)
		})
	}
	t.Cleanup(meddlers.Wait)
	made := hutch(t, h.data, "backup", file)
	if made.code != 0 {
		t.Fatalf("%+v", made)
	}
	meddlers.Wait()
	contains(t, "the report", made.stderr, live[0].id)
	info, err := os.Stat(file)
	check(t, err)
	equal(t, "the mode", info.Mode(), 0o600)
	equal(t, "a stage is left", fsutil.Exists(string(h.data.BackupStage())), false)
	contains(t, "a second backup", hutch(t, h.data, "backup", file).stderr, "replaces nothing")
	contains(t, "a restore over the server", hutch(t, h.data, "restore", file).stderr, "not empty")

	data, manifest := h.restoreBeside(t, file, "")
	equal(t, "the sandboxes that were live", len(manifest.Live), len(live)+1)
	equal(t, "the boot cache is there", fsutil.Exists(data.BootSnapshots()), false)
	r := newReceiver(t)
	check(t, os.WriteFile(configOf(data), []byte(r.opening()), 0o600))
	second := ownHost(t, data, "--pool-mib", "0")
	there := func(s sandbox) sandbox { return sandbox{second, s.id} }
	for _, s := range live {
		equal(t, "one that ran", there(s).describe(t).State, apiv1.StateSuspended)
		there(s).expectCounting(t, "/log", "/data/log")
		second.cli(t, "rm", s.id)
		equal(t, "the original", s.describe(t).State, apiv1.StateRunning)
		s.expectCounting(t, "/log", "/data/log")
	}
	for _, s := range []sandbox{there(doomed), there(suspended), {second, second.cli(t, "create", "--snapshot", snapshot.ID)}} {
		s.expectCounting(t, "/log")
	}
	there(stopped).awaitState(t, apiv1.StateStopped)
	second.cli(t, "start", stopped.id)
	contains(t, "a stopped sandbox's files", there(stopped).sh(t, "cat /log"), "1")
	equal(t, "a volume", second.cli(t, "run", "--runtime", runtimeName, "--memory", "192", "--volume", "free:/data:ro", "--", "cat", "/data/note"), "kept")
	equal(t, "the admin token", second.token, h.token)
	_, err = second.api.As(token).Identity(bounded(t))
	check(t, err)
	key, err := os.ReadFile(h.data.SecretsKey())
	restoredKey, restoredErr := os.ReadFile(data.SecretsKey())
	check(t, errors.Join(err, restoredErr))
	equal(t, "the key is the same", string(key) == string(restoredKey), true)
	equal(t, "something is unclaimed", fsutil.Exists(data.Unclaimed()), false)
	second.cli(t, "audit", "verify")

	second.cli(t, "webhook", "update", unused, r.URL+"/restored", "--enable")
	second.cli(t, "webhook", "test", unused)
	equal(t, "the number of a webhook's next event", r.await(t, "/restored", 1)[0].Sequence, 1_000_000_001)
}

func TestABackupNamesWhatItLacksAndLeavesNothingPaused(t *testing.T) {
	h := smallHost(t)
	h.volume(t, "gvisor", "data")
	s := h.counter(t, "gvisor", "--volume", "data:/data")
	s.begin(t, "exec 3>/data/big; cat /lib/*/libc.* /lib/*/libc.* /lib/*/libc.* /lib/*/libc.* /lib/*/libc.* >&3; rm /data/big; echo deleted; sleep 600")
	check(t, os.RemoveAll(h.data.Kernels())) // only to save time
	made := hutch(t, h.data, "backup", "-")
	equal(t, "the exit code", made.code, 3)
	contains(t, "the report", made.stderr, "WARNING: the backup lacks the files of "+s.id)
	data, manifest := h.restoreBeside(t, "-", made.stdout)
	contains(t, "the manifest", manifest.Missing[s.id], "deleted files")
	restored := &host{data: data}
	var lost apiv1.Sandbox
	check(t, json.Unmarshal([]byte(restored.cli(t, "inspect", "--json", s.id)), &lost))
	equal(t, "its state", lost.State, apiv1.StateFailed)
	contains(t, "its description", restored.cli(t, "inspect", s.id), "deleted files")
	restored.cli(t, "rm", s.id)
	contains(t, "its volume", restored.cli(t, "run", "--runtime", "gvisor", "--memory", "192", "--volume", "data:/data:ro", "--", "cat", "/data/log"), "1")
	equal(t, "the original", s.describe(t).State, apiv1.StateRunning)
	s.expectCounting(t, "/data/log")

	// As a server leaves things that dies in the midst of a backup.
	h.cli(t, "pause", s.id)
	check(t, errors.Join(h.stop(), os.WriteFile(s.folder()+"/run/paused-for-backup", nil, 0o600), os.Mkdir(string(h.data.BackupStage()), 0o700)))
	check(t, testhost.Share(datadir.Dir(os.Getenv(testhost.EnvData)).Kernels(), h.data.Kernels()))
	s.host = h.again(t)
	s.awaitState(t, apiv1.StateRunning)
	equal(t, "a stage is left", fsutil.Exists(string(h.data.BackupStage())), false)
}
