package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/server"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// patience only keeps a fault from hanging the tests. It allows for a guest within an emulated host.
const patience = 3 * time.Minute

// envBlobs, if set, makes each server a replica and a node in one process, with a folder for its bucket.
const envBlobs = "HUTCH_TEST_BLOBS"

// apiConnections are those of every host's client, so that a test can close them.
var apiConnections = client.NewHTTPClient(nil)

var shared struct {
	once sync.Once
	host *host
	err  error
}

func TestMain(m *testing.M) {
	if os.Getenv(envIsolated) != "" {
		if _, err := shell("ip link set lo up"); err != nil {
			log.Fatal(err)
		}
	} else if os.Getenv(testhost.EnvData) != "" {
		os.Exit(isolate())
	}
	code := m.Run()
	if n := theInternet.internet; n != nil {
		_ = os.RemoveAll(n.dir) // it is among the temporary files
	}
	if h := shared.host; h != nil {
		if err := errors.Join(h.stop(), testhost.RemoveData(h.data)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	removeDatabases()
	os.Exit(code)
}

// eachRuntime runs a test on an application kernel and on a VM, or only on the runtime that HUTCH_TEST_RUNTIME names.
func eachRuntime(t *testing.T, test func(t *testing.T, runtimeName string)) {
	names := []string{"gvisor", "qemu"}
	if only := os.Getenv(testhost.EnvRuntime); only != "" {
		names = []string{only}
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// host is a running `hutch serve`.
type host struct {
	data    datadir.Dir
	url     string
	token   string
	api     *client.Client
	process *exec.Cmd
	log     *transcript
	exited  chan error
	// excused is the start of an error in the log that the test brings about.
	excused string
}

// sharedHost is for tests that leave the server as they found it.
func sharedHost(t testing.TB) *host {
	testhost.Require(t)
	shared.once.Do(func() {
		var data datadir.Dir
		if data, shared.err = testhost.NewData(); shared.err == nil {
			shared.host, shared.err = launch(testhost.Server(), data)
		}
	})
	check(t, shared.err)
	return shared.host
}

func ownHost(t testing.TB, data datadir.Dir, args ...string) *host {
	t.Helper()
	return ownHostOf(t, testhost.Server(), data, args...)
}

// bulkHost has no race detector. It is for a test whose time goes into sheer amounts, on paths that others take too.
func bulkHost(t testing.TB, data datadir.Dir, args ...string) *host {
	t.Helper()
	return ownHostOf(t, testhost.Program("hutch"), data, args...)
}

func ownHostOf(t testing.TB, program string, data datadir.Dir, args ...string) *host {
	t.Helper()
	if os.Getenv(envCluster) != "" {
		return relayingHost(t.(*testing.T), data, args)
	}
	h, err := launch(program, data, args...)
	check(t, err)
	t.Cleanup(func() {
		if err := h.stop(); err != nil || t.Failed() {
			t.Errorf("%v; the server's log:\n%s", err, h.log)
		}
	})
	return h
}

// environment keeps the developer's own settings away from the programs under test.
func environment(extra ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		needed := os.Getenv(testhost.EnvRuntime) != "" && (name == "HUTCH_FIRECRACKER" || name == "HUTCH_PROBE_TIMEOUT")
		return strings.HasPrefix(name, "HUTCH_") && !needed || strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
	return slices.Concat(env, []string{"HUTCH_RUNTIME=" + os.Getenv(testhost.EnvRuntime), "HUTCH_CONFIG=" + os.DevNull, "GORACE=atexit_sleep_ms=0"}, extra)
}

// listening matches a log in text or in JSON.
var listening = regexp.MustCompile(`(?s)"the API"\W+address\W+([^\s"]+).*"local clients"`)

// configOf is the configuration file of every server that is launched in a data folder, if the test has written it.
func configOf(data datadir.Dir) string { return string(data) + "/hutch.toml" }

// environmentFor is that of a data folder's server, and of a CLI that may start one.
func environmentFor(data datadir.Dir, extra ...string) ([]string, error) {
	database, err := databaseOf(data)
	if fsutil.Exists(configOf(data)) {
		extra = append(extra, "HUTCH_CONFIG="+configOf(data))
	}
	if os.Getenv(envBlobs) != "" {
		extra, err = append(extra, "HUTCH_BLOBS=file://"+string(data)+"/bucket"), cmp.Or(err, os.MkdirAll(string(data)+"/bucket", 0o700))
	}
	return environment(append(extra, database)...), err
}

func launch(program string, data datadir.Dir, args ...string) (*host, error) {
	h := &host{data: data, log: &transcript{}}
	h.process = exec.Command(program, append([]string{"serve", "--data", string(data), "--listen", "127.0.0.1:0"}, args...)...)
	env, err := environmentFor(data)
	if err != nil {
		return nil, err
	}
	h.process.Env, h.process.Stderr = env, h.log
	if err := h.start(); err != nil {
		return nil, err
	}
	for deadline := time.After(patience); !listening.MatchString(h.log.String()); {
		select {
		case err := <-h.exited:
			return nil, fmt.Errorf("the server exited (%w):\n%s", err, h.log)
		case <-deadline:
			return nil, errors.Join(fmt.Errorf("the server did not listen:\n%s", h.log), h.stop())
		case <-time.After(5 * time.Millisecond):
		}
	}
	h.url = listening.FindStringSubmatch(h.log.String())[1]
	if h.token, err = server.ReadAdminToken(data); err == nil {
		h.api, err = client.New(h.url, h.token, client.WithHTTPClient(apiConnections))
	}
	return h, err
}

func (h *host) start() error {
	process, exited := h.process, make(chan error, 1)
	if err := process.Start(); err != nil {
		return err
	}
	h.exited = exited
	go func() {
		exited <- process.Wait()
		close(exited)
	}()
	return nil
}

// stop also fails for a race or an internal error, so that every test looks for those.
func (h *host) stop() error {
	_ = h.process.Process.Signal(syscall.SIGTERM) // it may have been killed
	process := h.process.Process
	defer time.AfterFunc(patience, func() { _ = process.Signal(syscall.SIGQUIT) }).Stop() // so that its log says where it hangs
	err := <-h.exited
	log := h.log.String()
	excused := strings.Count(log, `level=ERROR msg="`+cmp.Or(h.excused, `"`))
	if err != nil || strings.Contains(log, "DATA RACE") || strings.Count(log, "level=ERROR") > excused {
		return fmt.Errorf("the server ended with %v:\n%s", err, log) //nolint:errorlint // it may be nil
	}
	return nil
}

func (h *host) kill() {
	_ = h.process.Process.Kill()
	<-h.exited
}

// transcript is a buffer that can be read while a process writes to it.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// sandbox is one that the end of the test deletes.
type sandbox struct {
	*host
	id string
}

func (h *host) create(t testing.TB, request apiv1.CreateSandboxRequest) sandbox {
	t.Helper()
	request.Template = apiv1.DefaultTemplate
	created, err := h.api.Create(bounded(t), request)
	check(t, err)
	t.Cleanup(func() { _ = h.api.Delete(context.Background(), created.ID) }) // the test may have
	return sandbox{h, created.ID}
}

func (h *host) plain(t testing.TB) sandbox {
	t.Helper()
	return h.create(t, apiv1.CreateSandboxRequest{})
}

// on is plain, on that runtime.
func (h *host) on(t testing.TB, runtimeName string) sandbox {
	t.Helper()
	return h.create(t, apiv1.CreateSandboxRequest{Runtime: runtimeName})
}

func script(text string) apiv1.CreateCommandRequest {
	return apiv1.CreateCommandRequest{Command: []string{"sh", "-c", text}}
}

func (s sandbox) exec(t testing.TB, request apiv1.CreateCommandRequest) (stdout, stderr string, exit apiv1.Exit) {
	t.Helper()
	var out, errOut strings.Builder
	exit, err := s.api.Exec(bounded(t), s.id, request, &out, &errOut)
	check(t, err)
	return out.String(), errOut.String(), exit
}

func (s sandbox) sh(t testing.TB, text string) string {
	t.Helper()
	stdout, stderr, exit := s.exec(t, script(text))
	if exit.ExitCode != 0 || exit.OutputTruncated {
		t.Fatalf("%s\nended with %+v: %s", text, exit, stderr)
	}
	return strings.TrimSpace(stdout)
}

// running is a command that is being followed.
type running struct {
	id     string
	output *transcript
	done   chan struct{}
	exit   apiv1.Exit
	err    error
}

// begin returns once the script has printed something.
func (s sandbox) begin(t testing.TB, text string) *running {
	t.Helper()
	ctx := bounded(t)
	command, err := s.api.CreateCommand(ctx, s.id, script(text))
	check(t, err)
	r := &running{id: command.ID, output: &transcript{}, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.exit, r.err = command.Copy(ctx, r.output, r.output)
	}()
	eventually(t, "the first output", func() bool { return r.output.String() != "" })
	return r
}

func (r *running) wait() (apiv1.Exit, error) {
	<-r.done
	return r.exit, r.err
}

func (s sandbox) describe(t testing.TB) apiv1.Sandbox {
	t.Helper()
	described, err := s.api.Sandbox(bounded(t), s.id)
	check(t, err)
	return described
}

func (s sandbox) awaitState(t testing.TB, want apiv1.SandboxState) (described apiv1.Sandbox) {
	t.Helper()
	eventually(t, "the state "+string(want), func() bool {
		var err error
		described, err = s.api.Sandbox(bounded(t), s.id)
		return described.State == want || want == apiv1.StateDeleted && refusal(err).Code == apiv1.CodeNotFound
	})
	return described
}

// runFile is what a machine's processes, which see no such path, hold open among their first descriptors.
var runFile = regexp.MustCompile(`^(/.*)/run/(console|config\.json)`)

// machines counts the machines that have a process in a folder, or below it. Spares count only in their own folder.
func machines(folder string) int {
	live := map[string]bool{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		dir, _ := os.Readlink("/proc/" + entry.Name() + "/cwd")
		for _, fd := range []string{"1", "2", "3"} {
			target, _ := os.Readlink("/proc/" + entry.Name() + "/fd/" + fd)
			if match := runFile.FindStringSubmatch(target); match != nil {
				dir = match[1]
			}
		}
		if below, within := strings.CutPrefix(dir, folder); within && !strings.HasPrefix(below, "/spares/") {
			live[dir] = true
		}
	}
	return len(live)
}

func (s sandbox) folder() string { return s.data.Sandboxes() + "/" + s.id }

func (h *host) expectEmpty(t testing.TB) {
	t.Helper()
	for s, err := range h.api.Sandboxes(bounded(t)) {
		t.Errorf("a sandbox is left: %+v, %v", s, err)
	}
	if folders, _ := os.ReadDir(h.data.Sandboxes()); len(folders) > 0 || machines(string(h.data)) > 0 {
		t.Errorf("%d folders and %d processes are left", len(folders), machines(string(h.data)))
	}
}

// refusal is empty if err is not the server's.
func refusal(err error) *apiv1.Error {
	if refused, ok := errors.AsType[*apiv1.Error](err); ok {
		return refused
	}
	return &apiv1.Error{}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t testing.TB, what, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%s lacks %q: %s", what, part, text)
	}
}
