package image

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

var methods = []string{"plain", "gzip", "xz", "zstd"}

func TestMain(m *testing.M) {
	// -rapid.seed on the command line overrides this.
	must(0, flag.Set("rapid.seed", "1"))
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, class errs.Class, text string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error of class %q that says %q", err, class, text)
	}
}

func needRoot(t testing.TB, programs ...string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("SKIPPED: needs root, to set owners and make devices")
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("SKIPPED: needs %s on PATH", program)
		}
	}
}

type entry struct {
	tar.Header
	content string
}

func special(kind byte, name, link string) entry {
	return entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: 0o755}}
}

func folder(name string) entry       { return special(tar.TypeDir, name, "") }
func symlink(name, to string) entry  { return special(tar.TypeSymlink, name, to) }
func hardLink(name, to string) entry { return special(tar.TypeLink, name, to) }

func regular(name, content string) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

func device(kind byte, name string, major, minor int64) entry {
	return special(kind, name, "").with(func(h *tar.Header) { h.Devmajor, h.Devminor = major, minor })
}

func (e entry) with(change func(*tar.Header)) entry {
	change(&e.Header)
	return e
}

func (e entry) withXattr(name, value string) entry {
	e.PAXRecords = map[string]string{"SCHILY.xattr." + name: value}
	return e
}

func tarOf(entries ...entry) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		must(0, w.WriteHeader(&e.Header))
		must(io.WriteString(w, e.content))
	}
	must(0, w.Close())
	return archive.Bytes()
}

func pack(method string, data []byte) []byte {
	var packed bytes.Buffer
	var w io.WriteCloser
	switch method {
	case "gzip":
		w = gzip.NewWriter(&packed)
	case "xz":
		w = must(xz.WriterConfig{DictCap: 4096}.NewWriter(&packed))
	case "zstd":
		w = must(zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)))
	default:
		return data
	}
	must(w.Write(data))
	must(0, w.Close())
	return packed.Bytes()
}

func addTemplate(t *testing.T, s *Store, entries ...entry) Template {
	t.Helper()
	layer, err := s.AddLayer(t.Context(), bytes.NewReader(tarOf(entries...)))
	check(t, err)
	template, err := s.Add([]string{layer}, Config{})
	check(t, err)
	return template
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(content), 0o600))
}

// stored lists a store's files other than locks, and any scratch folder.
func stored(t testing.TB, s *Store) (names []string) {
	t.Helper()
	check(t, fs.WalkDir(os.DirFS(s.dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && (strings.HasPrefix(name, "tmp/") || !e.IsDir() && !strings.HasPrefix(name, "locks/")) {
			names = append(names, name)
		}
		return err
	}))
	return names
}
