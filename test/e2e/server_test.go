package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// again starts another server in place of one that has ended.
func (h *host) again(t *testing.T, args ...string) *host {
	t.Helper()
	return ownHost(t, h.data, append(args, "--listen", strings.TrimPrefix(h.url, "http://"))...)
}

func TestSandboxesAndStreamsOutliveTheServer(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	s, paused, suspended := h.plain(t), h.plain(t), h.plain(t)
	check(t, h.api.Pause(bounded(t), paused.id))
	check(t, h.api.Suspend(bounded(t), suspended.id))
	counting := s.begin(t, "i=0; until [ -e enough ]; do echo $((i += 1)); sleep .05; done; exit 5")
	go func() {
		_, _ = h.api.Run(context.Background(), apiv1.RunRequest{CreateCommandRequest: script("sleep 600")})
	}()
	eventually(t, "the run's sandbox", func() bool { return machines(h.data.Sandboxes()) == 3 })
	creating := h.call(t, http.MethodPost, "/v1/sandboxes", `{"template":"base"}`, "Prefer", "wait=0")

	h.kill()
	h = h.again(t)
	check(t, h.api.Wait(bounded(t), apiv1.Accepted{OperationID: creating.get("operation_id")}))
	check(t, h.stop())
	h = h.again(t)

	s.sh(t, "touch enough")
	exit, err := counting.wait()
	check(t, err)
	equal(t, "the exit code", exit.ExitCode, 5)
	for i, line := range strings.Fields(counting.output.String()) {
		equal(t, "a line", line, fmt.Sprint(i+1))
	}
	equal(t, "the states", fmt.Sprint(paused.describe(t).State, " ", suspended.describe(t).State), "paused suspended")
	for _, other := range []sandbox{s, paused, suspended, {h, creating.get("sandbox_id")}} {
		check(t, h.api.Wake(bounded(t), other.id, apiv1.WakeRequest{}))
		equal(t, "a command", other.sh(t, "echo well"), "well")
		check(t, h.api.Delete(bounded(t), other.id))
	}
	h.expectEmpty(t) // the run's sandbox too
}

func TestAnUpgradeRebuildsTheCacheAndKeepsSuspendedSandboxes(t *testing.T) {
	eachRuntime(t, upgrade)
}

func upgrade(t *testing.T, runtimeName string) {
	data := testhost.Data(t)
	check(t, os.RemoveAll(data.BootSnapshots()))
	h := ownHost(t, data, "--runtime", runtimeName)
	s := h.plain(t)
	s.sh(t, "echo in memory > /dev/shm/note")
	check(t, h.api.Suspend(bounded(t), s.id))
	check(t, h.stop())

	upgraded := t.TempDir()
	agent, err := os.ReadFile(testhost.Program("hutch-agent"))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(upgraded, "hutch-agent"), append(agent, "newer"...), 0o700))
	h = ownHostOf(t, copyOfHutch(t, upgraded), h.data, "--runtime", runtimeName, "--listen", strings.TrimPrefix(h.url, "http://"))
	h.plain(t)
	h.plain(t)
	equal(t, "boots", strings.Count(h.log.String(), "booted a template"), 1)
	state := "state"
	if runtimeName == "gvisor" {
		state = "checkpoint.img"
	}
	snapshots, _ := filepath.Glob(h.data.BootSnapshots() + "/*/snapshot/" + state)
	equal(t, "boot snapshots", len(snapshots), 1)
	check(t, h.api.Wake(bounded(t), s.id, apiv1.WakeRequest{}))
	equal(t, "the old sandbox's memory", s.sh(t, "cat /dev/shm/note"), "in memory")

	check(t, fsutil.WriteFile(snapshots[0], []byte("damaged"), 0o600))
	equal(t, "a sandbox after the cache was damaged", h.plain(t).sh(t, "echo well"), "well")
	check(t, h.api.Delete(bounded(t), s.id))
}

func copyOfHutch(t *testing.T, folder string) string {
	t.Helper()
	program := filepath.Join(folder, "hutch")
	check(t, fsutil.Clone(testhost.Program("hutch"), program))
	check(t, fsutil.Share(testhost.Program("hutch-runsc"), filepath.Join(folder, "hutch-runsc")))
	return program
}

func TestAFailedCreateLeavesNothing(t *testing.T) { eachRuntime(t, failedCreate) }

func failedCreate(t *testing.T, runtimeName string) {
	data := testhost.Data(t)
	templates := image.NewStore(data.Templates())
	template, err := templates.Resolve("base")
	check(t, err)
	rootImage, err := templates.RootImage(t.Context(), template)
	check(t, err)
	check(t, fsutil.WriteFile(rootImage, make([]byte, 1<<20), 0o444))
	check(t, os.RemoveAll(data.BootSnapshots()))

	h := ownHost(t, data)
	_, err = h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: "base", Runtime: runtimeName})
	contains(t, "the error", refusal(err).Message, "mount")
	h.expectEmpty(t)
	left, _ := os.ReadDir(data.BootSnapshots())
	equal(t, "boot snapshots", len(left), 0)
}

func TestFilesOfUnrecordedSandboxesAreKept(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	vm, s := h.on(t, "qemu"), h.on(t, "gvisor")
	s.sh(t, "echo worth keeping > note")
	check(t, h.stop())
	check(t, os.Remove(h.data.Database()))
	h.again(t).expectEmpty(t)
	equal(t, "whether its disk is kept", fsutil.Exists(filepath.Join(h.data.Unclaimed(), vm.id, "disk.img")), true)
	files, err := os.ReadFile(filepath.Join(h.data.Unclaimed(), s.id, "files"))
	check(t, err)
	equal(t, "whether gVisor's files are kept", strings.Contains(string(files), "worth keeping"), true)
}

func TestTokensAreStoredHashed(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	streamToken := h.plain(t).command(t, "true").get("attach.token")
	files, _ := filepath.Glob(h.data.Database() + "*")
	for _, file := range append(files, h.data.AdminToken(), h.data.Socket()) {
		info, err := os.Stat(file)
		check(t, err)
		equal(t, file+"'s mode", info.Mode().Perm(), 0o600)
		if text, _ := os.ReadFile(file); file != h.data.AdminToken() {
			all := string(text) + h.log.String()
			equal(t, "whether "+file+" or the log has a token", strings.Contains(all, h.token) || strings.Contains(all, streamToken), false)
		}
	}

	check(t, h.stop())
	check(t, os.Remove(h.data.AdminToken()))
	next := h.again(t)
	next.call(t, http.MethodGet, "/v1/sandboxes", "").expect(t, http.StatusOK)
	next.call(t, http.MethodGet, "/v1/sandboxes", "", "Authorization", "Bearer "+h.token).expect(t, http.StatusUnauthorized)
}

func TestStreamsOnTheirOwnOrigin(t *testing.T) {
	s := ownHost(t, testhost.Data(t), "--data-listen", "127.0.0.1:0").plain(t)
	command := s.command(t, "echo hi")
	origin, path, _ := strings.Cut(command.get("attach.events_url"), "/v1/")
	s.call(t, http.MethodGet, "/v1/"+path, "", "Authorization", "Bearer "+command.get("attach.token")).expect(t, http.StatusNotFound)
	refused := s.send(t, http.MethodGet, origin+"/v1/sandboxes", "")
	defer refused.Body.Close()
	equal(t, "management on the streams' origin", refused.StatusCode, http.StatusNotFound)
	s.call(t, http.MethodPost, s.path()+"/commands", `{"command":["true"]}`, "Accept", "text/event-stream").expect(t, http.StatusCreated)
	equal(t, "a command through the client", s.sh(t, "echo hi"), "hi")
}

func TestTLS(t *testing.T) {
	data := testhost.Data(t)
	donor := httptest.NewTLSServer(nil) // for its certificate, which is good for 127.0.0.1
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	check(t, err)
	certFile, keyFile := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}), 0o600))
	check(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	h := ownHost(t, data, "--tls-cert", certFile, "--tls-key", keyFile, "--data-listen", "127.0.0.1:0")

	_, err = h.api.Sandbox(bounded(t), "sbx_"+unknownUUID)
	contains(t, "the error without trust", fmt.Sprint(err), "certificate")
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	trusting := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	h.api, err = client.New(h.url, h.token, client.WithHTTPClient(trusting))
	check(t, err)
	equal(t, "a command", h.plain(t).sh(t, "echo hi"), "hi")
	ready, err := trusting.Get(h.url + "/readyz")
	check(t, err)
	defer ready.Body.Close()
	text, _ := io.ReadAll(ready.Body)
	equal(t, "/readyz", ready.Proto+" "+string(text), "HTTP/2.0 ok")
}

func TestServeRefusesBadSettings(t *testing.T) {
	h := sharedHost(t)
	for flags, named := range map[string]string{
		"--listen 0.0.0.0:0":     "--insecure-http",
		"--listen :0":            "--insecure-http",
		"--data-listen [::]:0":   "--insecure-http",
		"--listen nonsense":      "HOST:PORT",
		"--tls-cert /dev/null":   "go together",
		"--runtime docker":       "docker",
		"--runtime-alias fc=lxc": "lxc",
		"":                       "another server uses",

		"--listen " + strings.TrimPrefix(h.url, "http://"): "in use",
	} {
		result := hutch(t, h.data, append([]string{"serve", "--listen", "127.0.0.1:0"}, strings.Fields(flags)...)...)
		equal(t, flags+": the exit code", result.code, 1)
		contains(t, flags, result.stderr, named)
	}
}

func TestARuntimeThatTheHostLacksIsRefusedUnlessAliased(t *testing.T) {
	data, request := testhost.Data(t), apiv1.CreateSandboxRequest{Template: "base", Runtime: "fc"}
	h := ownHost(t, data, "--firecracker", "/no/such/firecracker")
	_, err := h.api.Create(bounded(t), request)
	equal(t, "the code", refusal(err).Code, apiv1.CodeFailedPrecondition)
	contains(t, "the error", refusal(err).Message, "/no/such/firecracker")
	h.expectEmpty(t)
	check(t, h.stop())
	equal(t, "the runtime", ownHost(t, data, "--runtime-alias", "fc=qemu").create(t, request).describe(t).Runtime, "qemu")
}
