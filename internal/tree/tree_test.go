package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

type fataler interface {
	Helper()
	Fatal(...any)
	Fatalf(string, ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describe maps each name in a directory to all that a tree keeps of it.
func describe(t fataler, dir string) map[string]string {
	found := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		text := info.Mode().String()
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			must(t, err)
			text += fmt.Sprintf(" %d %q", info.ModTime().Unix(), content)
		} else if target, err := os.Readlink(path); err == nil {
			text += " " + target
		}
		found[strings.TrimPrefix(path, dir+"/")] = text
		return nil
	}))
	return found
}

// archiveOf gives each regular file its name as content.
func archiveOf(t fataler, headers ...tar.Header) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, header := range headers {
		var content string
		if header.Typeflag == tar.TypeReg {
			content = header.Name
		}
		header.Size, header.Mode = int64(len(content)), header.Mode|0o600
		must(t, archive.WriteHeader(&header))
		_, err := io.WriteString(archive, content)
		must(t, err)
	}
	must(t, archive.Close())
	return out.Bytes()
}

func file(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name} }

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

func unpackInto(t fataler, dir string, archive io.Reader, options Options) (Summary, error) {
	must(t, os.MkdirAll(dir, 0o755))
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	return Unpack(root, archive, options)
}

func TestATreeSurvivesTheRoundTrip(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "a.b", "b", "é 名", "\xff\n", "-", strings.Repeat("n", 200)})
	rapid.Check(t, func(r *rapid.T) {
		from, to := t.TempDir(), t.TempDir()
		for range rapid.IntRange(0, 12).Draw(r, "entries") {
			path := filepath.Join(from, filepath.Join(rapid.SliceOfN(names, 1, 3).Draw(r, "path")...))
			if _, err := os.Lstat(path); err == nil || os.MkdirAll(filepath.Dir(path), 0o750) != nil {
				continue
			}
			if rapid.Bool().Draw(r, "link") {
				must(r, os.Symlink("../nowhere/"+names.Draw(r, "target"), path))
				continue
			}
			must(r, os.WriteFile(path, rapid.SliceOfN(rapid.Byte(), 0, 1100).Draw(r, "content"), 0o600))
			must(r, os.Chmod(path, fs.FileMode(rapid.IntRange(0, 0o777).Draw(r, "mode"))|0o400))
		}
		var archive bytes.Buffer
		must(r, Pack(t.Context(), &archive, from))
		if size, err := Measure(t.Context(), from); err != nil || size > int64(archive.Len()) || size < int64(archive.Len())/4 {
			r.Fatalf("measured %d bytes of %d: %v", size, archive.Len(), err)
		}
		made, err := unpackInto(r, to, iotest.DataErrReader(&archive), Options{ExactModes: true})
		must(r, err)
		if got, want := describe(r, to), describe(r, from); !maps.Equal(got, want) || made.Entries != len(want)+1 {
			r.Fatalf("got %q (%+v), want %q", got, made, want)
		}
	})
}

// checkContained unpacks beside a file and a directory, through links to which the destination already has.
func checkContained(t fataler, scratch string, archive []byte) error {
	destination := filepath.Join(scratch, "destination")
	must(t, errors.Join(
		os.Mkdir(scratch+"/outside", 0o700), os.WriteFile(scratch+"/outside/victim", []byte("mine"), 0o600),
		os.Mkdir(destination, 0o755), os.Symlink("../outside", destination+"/dir"), os.Symlink(scratch+"/outside/victim", destination+"/victim"),
	))
	outside := func() map[string]string {
		all := describe(t, scratch)
		maps.DeleteFunc(all, func(name, _ string) bool { return strings.HasPrefix(name, "destination/") })
		return all
	}
	before := outside()
	_, err := unpackInto(t, destination, bytes.NewReader(archive), Options{ExactModes: true, MaxBytes: 1 << 20})
	var victim unix.Stat_t
	must(t, unix.Stat(scratch+"/outside/victim", &victim))
	if after := outside(); !maps.Equal(before, after) || victim.Nlink != 1 {
		t.Fatalf("the outside went from %q to %q, with %d links", before, after, victim.Nlink)
	}
	for name, text := range describe(t, destination) {
		if mode, _, _ := strings.Cut(text, " "); strings.ContainsAny(mode, "DcpSugt") || strings.Contains(name, PartialPrefix) {
			t.Fatalf("it made %s: %s", name, text)
		}
	}
	return err
}

func TestNothingLandsOutside(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		scratch := t.TempDir()
		names := rapid.SampledFrom([]string{
			"a", "a/victim", "a/new", "b", ".", "..", "dir", "dir/victim", "dir/new", "victim",
			"../outside", "../outside/victim", "a/../../new", scratch + "/outside", scratch + "/outside/victim",
		})
		kinds := rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeChar, tar.TypeFifo})
		headers := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) tar.Header {
			return tar.Header{Typeflag: kinds.Draw(r, "kind"), Name: names.Draw(r, "name"), Linkname: names.Draw(r, "target"), Mode: 0o7777}
		}), 1, 4).Draw(r, "entries")
		_ = checkContained(r, scratch, archiveOf(r, headers...)) // most are refused
	})
}

func TestEscapesAreRefused(t *testing.T) {
	for name, headers := range map[string][]tar.Header{
		"dots":                 {file("../outside/victim")},
		"an earlier link":      {file("dir/victim")},
		"its own link":         {link(tar.TypeSymlink, "up", ".."), file("up/new")},
		"a hard link":          {link(tar.TypeLink, "mine", "../outside/victim")},
		"a hard link via link": {link(tar.TypeLink, "mine", "dir/victim")},
		"a link for the root":  {link(tar.TypeSymlink, ".", "../outside")},
	} {
		if err := checkContained(t, t.TempDir(), archiveOf(t, headers...)); !errors.Is(err, ErrBadArchive) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(archiveOf(f, file("victim"), link(tar.TypeSymlink, "a", ".."), file("a/b")))
	f.Add(archiveOf(f, file("a/b"), link(tar.TypeLink, "c", "a/b"), file(strings.Repeat("long/", 60)+"x")))
	f.Fuzz(func(t *testing.T, archive []byte) {
		_ = checkContained(t, t.TempDir(), archive) // most are refused
	})
}

func TestAnArchiveThatIsCutShortLeavesOnlyWholeFiles(t *testing.T) {
	whole := archiveOf(t, file("first"), file("second"))
	for _, size := range []int{0, 100, 512, 514, 517, 1024, 1536, 1539, 2048, 2560, len(whole) - 1} {
		dir := t.TempDir()
		if _, err := unpackInto(t, dir, bytes.NewReader(whole[:size]), Options{}); !errors.Is(err, ErrBadArchive) {
			t.Errorf("%d bytes: got %v", size, err)
		}
		for name, text := range describe(t, dir) {
			if !strings.HasSuffix(text, fmt.Sprintf(" %q", name)) {
				t.Errorf("%d bytes left %s: %s", size, name, text)
			}
		}
	}
	broken := errors.New("broken")
	for _, size := range []int{514, len(whole)} {
		archive := io.MultiReader(bytes.NewReader(whole[:size]), iotest.ErrReader(broken))
		if _, err := unpackInto(t, t.TempDir(), archive, Options{}); !errors.Is(err, broken) {
			t.Errorf("a failure after %d bytes became %v", size, err)
		}
	}
}

func TestUnpack(t *testing.T) {
	dir := t.TempDir()
	must(t, errors.Join(os.Mkdir(dir+"/kept", 0o700), unix.Mkfifo(dir+"/fifo", 0o600)))
	made, err := unpackInto(t, dir, bytes.NewReader(archiveOf(t,
		tar.Header{Typeflag: tar.TypeDir, Name: "kept/", Mode: 0o777}, file("a/b"), link(tar.TypeLink, "c", "a/b"), link(tar.TypeLink, "c", "a/b"),
		tar.Header{Typeflag: tar.TypeBlock, Name: "disk"},
	)), Options{ExactModes: true})
	must(t, err)
	if got := describe(t, dir); made != (Summary{Entries: 4, Skipped: 1, Bytes: 3}) || len(got) != 5 || got["kept"] != "drwx------" || got["c"] != got["a/b"] {
		t.Errorf("got %+v: %q", made, got)
	}
	for _, test := range []struct {
		archive []byte
		want    error
	}{
		{archiveOf(t, file("123"), file("456")), ErrTooLarge},
		{archiveOf(t, file("fifo/x")), unix.ENOTDIR},
		{archiveOf(t, file("kept")), unix.EISDIR},
		{bytes.Repeat([]byte("not a tar archive"), 100), ErrBadArchive},
		{append(archiveOf(t), make([]byte, 2*maxTrailerBytes)...), ErrBadArchive},
	} {
		if _, err := unpackInto(t, dir, bytes.NewReader(test.archive), Options{MaxBytes: 5}); !errors.Is(err, test.want) {
			t.Errorf("got %v, want %v", err, test.want)
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestPackFailsForAFileThatShrinks(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/shrinks", []byte("content"), 0o600))
	err := Pack(t.Context(), writerFunc(func(p []byte) (int, error) {
		if bytes.Contains(p, []byte("shrinks")) {
			must(t, os.Truncate(dir+"/shrinks", 2))
		}
		return len(p), nil
	}), dir)
	if !errors.Is(err, ErrChanged) {
		t.Errorf("got %v", err)
	}
}
