package oci

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

func TestMain(m *testing.M) {
	// The developer's own credentials and helpers stay out of reach.
	home := must(os.MkdirTemp("", ""))
	defer os.RemoveAll(home) //nolint:errcheck // it is empty
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		must(0, os.Setenv(variable, home+"/none"))
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// files is an archive's content, by name. A value that starts with "->" is a symbolic link.
type files map[string]string

func (f files) tar() []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if target, isLink := strings.CutPrefix(f[name], "->"); isLink {
			must(0, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}))
			continue
		}
		must(0, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(f[name]))}))
		must(io.WriteString(w, f[name]))
	}
	must(0, w.Close())
	return archive.Bytes()
}

func (f files) with(name, content string) files {
	changed := maps.Clone(f)
	if changed[name] = content; content == "" {
		delete(changed, name)
	}
	return changed
}

func filesIn(dir string) files {
	found := files{}
	must(0, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[name] = string(must(os.ReadFile(dir + "/" + name)))
		}
		return err
	}))
	return found
}

func layerOf(content []byte, options ...tarball.LayerOption) v1.Layer {
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }, options...))
}

func imageOf(architecture string, config v1.Config, layers ...v1.Layer) v1.Image {
	bare := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config}))
	return must(mutate.AppendLayers(bare, layers...))
}

var (
	lower, upper = files{"a": "1", "b": "1"}.tar(), files{".wh.a": "", "c": "2"}.tar()

	sample = imageOf(runtime.GOARCH, v1.Config{
		User: "1234:5", WorkingDir: "srv/app/", Env: []string{"A=1", "B=x=y", "A=2", "C=1", "C"},
		Cmd: []string{"serve"}, ExposedPorts: map[string]struct{}{"80/tcp": {}, "53/udp": {}},
	}, layerOf(lower), layerOf(upper))
	foreign = imageOf("riscv64", v1.Config{}, layerOf(lower))
)

func indexOf(images ...v1.Image) v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, i := range images {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: i, Descriptor: v1.Descriptor{Platform: must(i.ConfigFile()).Platform()}})
	}
	return index
}

func layoutOf(t testing.TB, index v1.ImageIndex) files {
	dir := t.TempDir()
	must(layout.Write(dir, index))
	return filesIn(dir)
}

func blobName(digest v1.Hash, err error) string { return "blobs/sha256/" + must(digest, err).Hex }

// savedSample is in the form that Docker wrote before version 25.
func savedSample() files {
	config := must(sample.ConfigName()).Hex + ".json"
	return files{
		"manifest.json": string(must(json.Marshal([]savedImage{{config, []string{"app:1"}, []string{"1/layer.tar", "2/layer.tar"}}}))),
		config:          string(must(sample.RawConfigFile())),
		"0/layer.tar":   string(lower), "1/layer.tar": "->../0/layer.tar", "2/layer.tar": string(upper),
	}
}

// testRegistry serves on loopback. Its intercept, if set, may answer a request in its place.
type testRegistry struct {
	host      string
	intercept func(http.ResponseWriter, *http.Request) (answered bool)
}

func newRegistry(t *testing.T) *testRegistry {
	r, inner := &testRegistry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.intercept == nil || !r.intercept(w, request) {
			inner.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	return r
}

func (r *testRegistry) ref(repository string) name.Reference {
	return must(name.ParseReference(r.host + "/" + repository))
}

// testStore knows its folder.
type testStore struct {
	*image.Store
	dir string
}

func newStore(t testing.TB) testStore {
	dir := t.TempDir()
	return testStore{image.NewStore(dir), dir}
}

func (s testStore) upload(t testing.TB, archive []byte, selected string) (image.Template, error) {
	return Import(t.Context(), s.Store, bytes.NewReader(archive), Upload{Name: "upload", Image: selected}, Options{})
}

// refused wants that error, and nothing in the store but locks and whole layers.
func (s testStore) refused(t testing.TB, err error, class errs.Class, text string) {
	t.Helper()
	if shown := errs.From(errors.Join(err, errors.New(""))); shown.Class != class || !strings.Contains(shown.Message, text) {
		t.Errorf("got %v (%s), want an error of class %q that says %q", err, shown.Class, class, text)
	}
	for name := range filesIn(s.dir) {
		hex := strings.TrimSuffix(strings.TrimPrefix(name, "layers/"), ".tar.zst")
		if !strings.HasPrefix(name, "locks/") && !slices.Contains([]string{digestOf(lower), digestOf(upper)}, "sha256:"+hex) {
			t.Errorf("after %v, the store holds %s", err, name)
		}
	}
}
