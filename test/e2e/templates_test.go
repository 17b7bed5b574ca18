package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

// layerEntry is one of a test image's files.
type layerEntry struct {
	tar.Header
	content []byte
}

func layerFile(name, content string) layerEntry {
	return layerEntry{tar.Header{Name: name, Mode: 0o644}, []byte(content)}
}

func layerTar(t testing.TB, entries ...layerEntry) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		e.Size, e.Format = int64(len(e.content)), tar.FormatPAX
		check(t, w.WriteHeader(&e.Header))
		_, err := w.Write(e.content)
		check(t, err)
	}
	check(t, w.Close())
	return archive.Bytes()
}

var smallRootNames = regexp.MustCompile(`^/(bin|lib|lib64|(usr/)?bin/(sh|dash|cat|env|id|ls|rm|sleep|stat)|` +
	`(usr/)?lib[^/]*/([^/]+/)?(ld-linux|libc\.|libselinux|libpcre2-8)[^/]*)$`)

// smallRoot is a shell and a few tools, with glibc, out of base.
var smallRoot = sync.OnceValues(func() ([]layerEntry, error) { return fromBase(smallRootNames) })

func fromBase(names *regexp.Regexp) (entries []layerEntry, err error) {
	templates := image.NewStore(filepath.Join(os.Getenv(testhost.EnvData), "templates"))
	base, err := templates.Resolve("base")
	if err != nil {
		return nil, err
	}
	err = templates.ReadLayer(context.Background(), base.Layers[0], func(r io.Reader) error {
		for archive := tar.NewReader(r); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if names.MatchString(path.Join("/", header.Name)) {
				content, _ := io.ReadAll(archive) // Next fails in turn
				entries = append(entries, layerEntry{*header, content})
			}
		}
	})
	return entries, err
}

func smallRootTar(t testing.TB, more ...layerEntry) []byte {
	entries, err := smallRoot()
	check(t, err)
	return layerTar(t, append(slices.Clip(entries), more...)...)
}

func smallRootProgram(t testing.TB, name string) []byte {
	entries, err := smallRoot()
	for _, e := range entries {
		if path.Base(e.Name) == name {
			return e.content
		}
	}
	t.Fatalf("base has no %s: %v", name, err)
	return nil
}

func imageLayer(t testing.TB, content []byte) v1.Layer {
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
		tarball.WithCompressedCaching)
	check(t, err)
	return layer
}

func imageFrom(t testing.TB, config v1.Config, layers ...v1.Layer) v1.Image {
	made, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config})
	check(t, err)
	made, err = mutate.AppendLayers(made, layers...)
	check(t, err)
	return made
}

// loopbackRegistry returns its address. A pull needs the password, if there is one.
func loopbackRegistry(t testing.TB, password string) (address string, push func(repository string, i v1.Image)) {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password && !strings.HasPrefix(r.UserAgent(), "pusher") {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	address = server.Listener.Addr().String()
	return address, func(repository string, i v1.Image) {
		ref, err := name.ParseReference(address + "/" + repository)
		check(t, err)
		check(t, remote.Write(ref, i, remote.WithUserAgent("pusher")))
	}
}

func (h *host) createFrom(t testing.TB, template string, env map[string]string) sandbox {
	t.Helper()
	created, err := h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: template, Env: env})
	check(t, err)
	t.Cleanup(func() { _ = h.api.Delete(context.Background(), created.ID) }) // the test may have
	return sandbox{h, created.ID}
}

func (h *host) template(t testing.TB, args ...string) result {
	t.Helper()
	return hutch(t, h.data, append([]string{"template"}, args...)...)
}

func TestAnImportedImageBehavesAsUnderDocker(t *testing.T) { eachRuntime(t, asUnderDocker) }

func asUnderDocker(t *testing.T, runtimeName string) {
	h := ownHost(t, testhost.Data(t), "--runtime", runtimeName)
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	made := imageFrom(t,
		v1.Config{User: "app", WorkingDir: "/srv/new", Env: []string{"PATH=/opt/bin:/usr/bin:/bin", "A=image", "B=image", "C=image"}},
		imageLayer(t, smallRootTar(t,
			layerFile("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:77::/data:/bin/sh\n"),
			layerFile("etc/group", "app:x:77:\nextra:x:78:app\n"),
			layerFile("w/gone", "old"), layerFile("w/kept", "old"), layerFile("w/opaque/old", "old"))),
		imageLayer(t, layerTar(t,
			layerFile("w/opaque/new", "new"), layerFile("w/opaque/.wh..wh..opq", ""),
			layerEntry{Header: tar.Header{Typeflag: tar.TypeLink, Name: "w/.wh.gone", Linkname: "w/opaque/.wh..wh..opq"}},
			layerEntry{Header: tar.Header{Typeflag: tar.TypeLink, Name: "w/linked", Linkname: "w/kept"}},
			layerEntry{Header: tar.Header{Typeflag: tar.TypeDir, Name: "data", Mode: 0o700, Uid: 1234, Gid: 77}},
			layerEntry{tar.Header{Name: "opt/bin/setuid-id", Mode: 0o4755}, smallRootProgram(t, "id")},
			layerEntry{
				tar.Header{Name: "opt/bin/capable-cat", Mode: 0o755, PAXRecords: map[string]string{"SCHILY.xattr.security.capability": netRaw}},
				smallRootProgram(t, "cat"),
			})))
	address, push := loopbackRegistry(t, "secret")
	push("app:1", made)

	// The credentials are the CLI's: the server has none.
	folder := t.TempDir()
	check(t, os.WriteFile(folder+"/config.json", fmt.Appendf(nil, `{"auths":{%q:{"username":"me","password":"secret"}}}`, address), 0o600))
	contains(t, "a pull without credentials", h.template(t, "import", "app", address+"/app:1").stderr, "docker login")
	t.Setenv("DOCKER_CONFIG", folder)
	pulled := h.template(t, "import", "app", address+"/app:1")
	equal(t, "a pull's errors", pulled.stderr, "")
	digest := strings.TrimSpace(pulled.stdout)

	written, err := layout.Write(folder+"/layout", empty.Index)
	check(t, err)
	check(t, written.AppendImage(made))
	equal(t, "a layout's import", h.template(t, "import", "app:layout", folder+"/layout"), pulled)
	manifest, err := made.Digest()
	check(t, err)
	contains(t, "the inputs", h.template(t, "inspect", "app:latest").stdout, manifest.String()+" image "+address+"/app:1")

	s := h.createFrom(t, "app", map[string]string{"B": "create", "C": "create"})
	equal(t, "the sandbox's template", s.describe(t).TemplateDigest, digest)
	request := script(`id; pwd; echo $HOME $PATH $A $B $C`)
	request.Env = map[string]string{"C": "command"}
	stdout, stderr, _ := s.exec(t, request)
	equal(t, "the settings", stdout+stderr,
		"uid=1234(app) gid=77(app) groups=77(app),78(extra)\n/srv/new\n/data /opt/bin:/usr/bin:/bin image create command\n")
	equal(t, "the files", s.sh(t, `echo $(ls -A /w /w/opaque; cat /w/linked)`), "/w: kept linked opaque /w/opaque: new old")
	equal(t, "an owner", s.sh(t, `stat -c '%u:%g %a' /data`), "1234:77 700")
	equal(t, "a setuid program's user", s.sh(t, `setuid-id -u`), "0")
	contains(t, "a program with a capability", s.sh(t, `capable-cat /proc/self/status`), "CapEff:\t0000000000002000")
}

func TestTheLifeOfATemplate(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	equal(t, "the first pruning", h.template(t, "prune").code, 0)
	before := bytesUnder(t, h.data.Templates())
	// This image has no shell, no libc and no accounts.
	program, err := os.ReadFile(testhost.Program("hutch-agent")) // which is static
	check(t, err)
	root := filepath.Join(t.TempDir(), "root.tar")
	check(t, os.WriteFile(root, layerTar(t, layerEntry{tar.Header{Name: "bin/static", Mode: 0o755}, program}), 0o600))
	first := strings.TrimSpace(h.template(t, "import", "tool", root).stdout)
	s := h.createFrom(t, "tool", nil)
	_, stderr, _ := s.exec(t, apiv1.CreateCommandRequest{Command: []string{"static"}})
	contains(t, "the output", stderr, "runs only as the first process")
	h.call(t, http.MethodGet, "/v1/templates/tool", "").expect(t, http.StatusOK,
		"variants.0.reference", "tool:latest", "variants.0.content_hash", first, "variants.0.snapshots.0.memory_mib", "1024")

	// The tag moves, and the digest stays.
	_, err = h.api.UploadTemplate(bounded(t), "tool", bytes.NewReader(layerTar(t, layerFile("a", "b"))), apiv1.UploadTemplateOptions{})
	check(t, err)
	equal(t, "tagging", h.template(t, "tag", "tool@"+first, "alias:v1"), result{})
	h.call(t, http.MethodGet, "/v1/templates?limit=1", "").expect(t, http.StatusOK, "data.0.variants.0.reference", "alias:v1")
	contains(t, "the list", strings.Join(strings.Fields(h.template(t, "ls").stdout), " "), "tool - "+first[:19])

	h.call(t, http.MethodDelete, "/v1/templates/tool", "").expect(t, http.StatusConflict)
	contains(t, "removing what is in use", h.template(t, "rm", "tool@"+first).stderr, s.id)
	equal(t, "removing another name of it", h.template(t, "rm", "alias"), result{})
	equal(t, "pruning", h.template(t, "prune").stderr, "hutch: freed 0.0 MiB (templates: 0, layers: 0)\n")
	check(t, h.api.Delete(bounded(t), s.id))
	equal(t, "removing", h.template(t, "rm", "tool"), result{})
	h.call(t, http.MethodGet, "/v1/templates/tool", "").expect(t, http.StatusNotFound)
	snapshots, _ := filepath.Glob(h.data.BootSnapshots() + "/" + first[7:19] + "*")
	equal(t, "its boot snapshots", len(snapshots), 0)
	equal(t, "the bytes left", bytesUnder(t, h.data.Templates()), before)
}

func TestBadImportsMakeNoTemplate(t *testing.T) {
	address, push := loopbackRegistry(t, "")
	h := ownHost(t, testhost.Data(t), "--require-pinned", "--default-registry", address)
	made := imageFrom(t, v1.Config{}, imageLayer(t, layerTar(t, layerFile("a", "b"))))
	push("app", made)
	folder := t.TempDir()
	check(t, os.WriteFile(folder+"/cut.tar", smallRootTar(t)[:1<<20], 0o600))
	check(t, os.WriteFile(folder+"/junk.tar", bytes.Repeat([]byte("junk"), 8<<20), 0o600))
	for args, want := range map[string]string{
		"new " + address + "/app":                        "names no digest",
		"new " + folder + "/cut.tar":                     "truncated",
		"new " + folder + "/junk.tar":                    "not a tar",
		"new " + folder + "/absent":                      "no such file",
		"new " + folder:                                  "not an OCI layout",
		"a/b " + folder + "/junk.tar":                    "is not name",
		"new --ready-timeout 1s " + folder + "/junk.tar": "needs ready",
	} {
		got := h.template(t, append([]string{"import"}, strings.Fields(args)...)...)
		equal(t, args+": the code", got.code, 1)
		contains(t, args, got.stderr, want)
	}
	// A path in a request is never opened.
	h.call(t, http.MethodPost, "/v1/templates/new:import", `{"image":"`+folder+`/cut.tar"}`).expect(t, http.StatusBadRequest)
	h.call(t, http.MethodGet, "/v1/templates/new", "").expect(t, http.StatusNotFound)
	digest, err := made.Digest()
	check(t, err)
	h.call(t, http.MethodPost, "/v1/templates/new%3Av1:import", `{"image":"`+address+`/app@`+digest.String()+`"}`).
		expect(t, http.StatusOK, "variants.0.reference", "new:v1", "variants.0.inputs.0.digest", digest.String())
}

func TestCollectionWaitsForAnImport(t *testing.T) {
	h := ownHost(t, testhost.Data(t))
	old, err := h.api.UploadTemplate(bounded(t), "old", bytes.NewReader(layerTar(t, layerFile("a", "b"))), apiv1.UploadTemplateOptions{})
	check(t, err)
	body, sender := io.Pipe()
	failed := make(chan error, 1)
	go func() {
		_, err := h.api.UploadTemplate(bounded(t), "new", body, apiv1.UploadTemplateOptions{})
		failed <- err
	}()
	spooled := func() bool {
		found, _ := filepath.Glob(h.data.Templates() + "/tmp/*/archive")
		return found != nil
	}
	_, err = sender.Write(smallRootTar(t)[:1<<20])
	check(t, err)
	eventually(t, "the upload's start", spooled)
	cleanup, err := h.api.DeleteTemplate(bounded(t), "old")
	check(t, err)
	templates, layer := image.NewStore(h.data.Templates()), old.Variants[0].Layers[0].Digest
	equal(t, "whether the data stays meanwhile", cleanup.Deferred && templates.HasLayer(layer), true)

	check(t, sender.CloseWithError(errors.New("given up")))
	contains(t, "the upload's error", fmt.Sprint(<-failed), "given up")
	eventually(t, "the collection", func() bool { return !templates.HasLayer(layer) && !spooled() })
	h.call(t, http.MethodGet, "/v1/templates/new", "").expect(t, http.StatusNotFound)
}

func TestStartAndReady(t *testing.T) {
	h := ownHost(t, testhost.Data(t), "--template-cache-mib", "1")
	upload := func(start, ready string, timeout time.Duration) {
		_, err := h.api.UploadTemplate(bounded(t), "warm", bytes.NewReader(smallRootTar(t)), apiv1.UploadTemplateOptions{
			TemplateStartup: apiv1.TemplateStartup{Start: script(start).Command, Ready: script(ready).Command, ReadyTimeout: apiv1.Duration(timeout)},
		})
		check(t, err)
	}
	upload(`sleep 1; echo $$ $(id -u) >>/started; exec sleep 1d`, `cat /started`, 0)
	s, other := h.createFrom(t, "warm", nil), h.createFrom(t, "warm", nil)
	const stillRuns = `read pid user </started; kill -0 $pid; echo $pid $user`
	equal(t, "the start command of another sandbox", other.sh(t, "set -e; "+stillRuns), s.sh(t, "set -e; "+stillRuns))
	snapshots, _ := os.ReadDir(h.data.BootSnapshots())
	equal(t, "the boot snapshots that so small a budget leaves", len(snapshots), 1)

	for commands, want := range map[[2]string]string{
		{`echo listening; sleep 1d`, `echo refused; exit 7`}: "exited with code 7.\nThat printed:\nrefused\nThe start command printed:\nlistening",
		{`echo no port >&2; exit 3`, `sleep 1; false`}:       "start command exited with code 3: correct it.\nIt printed:\nno port",
	} {
		upload(commands[0], commands[1], time.Second)
		_, err := h.api.Create(bounded(t), apiv1.CreateSandboxRequest{Template: "warm"})
		contains(t, "the error", refusal(err).Message, want)
		h.call(t, http.MethodGet, "/v1/templates/warm%3Alatest", "").expect(t, http.StatusOK, "variants.0.has_base_snapshot", "false")
	}
	// By now its snapshot has been evicted, which a sandbox does not notice.
	equal(t, "the user and the folder of an image that names none", s.sh(t, `id -u; pwd`), "0\n/")

	check(t, s.api.Suspend(bounded(t), s.id))
	check(t, s.api.Start(bounded(t), s.id))
	check(t, s.api.Stop(bounded(t), s.id))
	check(t, s.api.Start(bounded(t), s.id))
	s.sh(t, `until set -- $(cat /started); [ $# -ge 4 ]; do sleep .1; done; [ $# = 4 ] && kill -0 $3`) // once more, for the boot
}

// Each image adds 5 MB to one base of 200 MB. Their content is random, so compression saves nothing.
func TestAHundredImagesShareTheirBase(t *testing.T) {
	if os.Getenv("HUTCH_TEST_SCALE") == "" {
		t.Skip("SKIPPED: it writes 700 MB; set HUTCH_TEST_SCALE=1")
	}
	h := ownHost(t, testhost.Data(t))
	address, push := loopbackRegistry(t, "")
	randomLayer := func(size int) v1.Layer {
		content := make([]byte, size)
		rand.Read(content)
		return imageLayer(t, layerTar(t, layerEntry{tar.Header{Name: rand.Text()}, content}))
	}
	before, base := bytesUnder(t, string(h.data)), randomLayer(200e6)
	for i := range 100 {
		name := fmt.Sprint("image", i)
		push(name, imageFrom(t, v1.Config{}, base, randomLayer(5e6)))
		_, err := h.api.ImportTemplate(bounded(t), name, apiv1.ImportTemplateRequest{Image: address + "/" + name})
		check(t, err)
	}
	grown := bytesUnder(t, string(h.data)) - before
	if t.Logf("they take %.0f MB", float64(grown)/1e6); grown >= 1.5e9 {
		t.Error("that is not under 1.5 GB")
	}
}

// bytesUnder adds up the disk space of a folder's files.
func bytesUnder(t testing.TB, folder string) (total int64) {
	check(t, filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	return total
}
