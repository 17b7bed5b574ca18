package backup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

type tester interface {
	Helper()
	Fatal(...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pack(t tester, dir string) []byte {
	var stream bytes.Buffer
	check(t, Write(&stream, dir, Manifest{Formats: Formats(), Live: []string{"sbx"}}))
	return stream.Bytes()
}

// survey describes each name below dir, with the first name of the same file.
func survey(t tester, dir string) map[string]string {
	found, first := map[string]string{}, map[uint64]string{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			found[name] = "folder"
			return err
		}
		info, err := entry.Info()
		check(t, err)
		content, err := os.ReadFile(filepath.Join(dir, name))
		inode := info.Sys().(*syscall.Stat_t).Ino
		first[inode] = cmp.Or(first[inode], name)
		found[name] = fmt.Sprint(first[inode], info.Mode(), info.ModTime().UnixNano(), string(content))
		return err
	}))
	return found
}

func TestWhatIsRestoredIsWhatWasWritten(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		source, target := filepath.Join(scratch, "source"), filepath.Join(scratch, "target")
		check(t, errors.Join(os.RemoveAll(source), os.RemoveAll(target), os.Mkdir(source, 0o700)))
		folders, files := []string{source}, []string(nil)
		for i := range rapid.IntRange(0, 6).Draw(t, "names") {
			path := filepath.Join(rapid.SampledFrom(folders).Draw(t, "folder"), fmt.Sprint(i, rapid.StringMatching(`[a. "\\é\n]{0,3}`).Draw(t, "name")))
			switch kind := rapid.IntRange(0, 3).Draw(t, "kind"); {
			case kind == 0:
				check(t, os.Mkdir(path, 0o700))
				folders = append(folders, path)
			case kind == 1 && len(files) > 0:
				check(t, os.Link(rapid.SampledFrom(files).Draw(t, "file"), path))
			default:
				file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, rapid.SampledFrom([]fs.FileMode{0o600, 0o444, 0o755}).Draw(t, "mode"))
				check(t, err)
				for _, offset := range rapid.SliceOfN(rapid.Int64Range(0, 20000), 0, 3).Draw(t, "offsets") {
					_, err = file.WriteAt(rapid.SliceOf(rapid.Byte()).Draw(t, "data"), offset)
					check(t, err)
				}
				check(t, errors.Join(file.Truncate(rapid.Int64Range(0, 30000).Draw(t, "size")), file.Close()))
				files = append(files, path)
			}
		}
		// Not Restore, whose syncs would wait for all else that this machine writes.
		check(t, os.Mkdir(target, 0o700))
		root, err := os.OpenRoot(target)
		check(t, err)
		defer root.Close()
		_, err = read(bytes.NewReader(pack(t, source)), func(e entry, data func(fsutil.PageSink) error) error { return create(root, e, data) })
		if got, want := survey(t, target), survey(t, source); err != nil || !maps.Equal(got, want) {
			t.Fatalf("got %q, want %q: %v", got, want, err)
		}
	})
}

func TestHolesAndLinksStaySmall(t *testing.T) {
	source, target := t.TempDir(), filepath.Join(t.TempDir(), "new", "data")
	disk, err := os.Create(filepath.Join(source, "disk"))
	check(t, err)
	data := bytes.Repeat([]byte("0123456789"), maxBlockBytes/4)
	_, err = disk.WriteAt(data, 1<<38)
	check(t, errors.Join(err, disk.Truncate(1<<39), disk.Close(), os.Link(disk.Name(), filepath.Join(source, "link"))))
	stream := pack(t, source)
	manifest, err := Restore(bytes.NewReader(stream), datadir.Dir(target))
	check(t, errors.Join(err, Tidy(datadir.Dir(target))))
	restored, err := os.Open(filepath.Join(target, "link"))
	check(t, err)
	defer restored.Close()
	info, err := restored.Stat()
	check(t, err)
	got, err := io.ReadAll(io.NewSectionReader(restored, 1<<38, int64(len(data))))
	if stat := info.Sys().(*syscall.Stat_t); err != nil || !bytes.Equal(got, data) || stat.Size != 1<<39 || stat.Nlink != 2 || stat.Blocks*512 > 2*int64(len(data)) {
		t.Errorf("got %+v, %v", stat, err)
	}
	if len(stream) > len(data) || !slices.Equal(manifest.Live, []string{"sbx"}) {
		t.Errorf("got %d bytes, and %+v", len(stream), manifest)
	}
}

// forge writes a backup with right checksums. An int64 is a block of data at that offset.
func forge(t tester, streamFormat int, formats map[string]int, parts ...any) []byte {
	var stream bytes.Buffer
	w, err := newWriter(&stream, streamFormat)
	check(t, cmp.Or(err, w.json(frameManifest, Manifest{Formats: formats})))
	for _, part := range parts {
		if offset, isData := part.(int64); isData {
			check(t, w.data(offset, []byte("data")))
		} else {
			check(t, cmp.Or(w.checksum(), w.json(frameEntry, part)))
		}
	}
	check(t, cmp.Or(w.checksum(), w.end()))
	return stream.Bytes()
}

func sample(t tester) []byte {
	file := entry{Path: "a/b", Mode: 0o600, Bytes: 9000, Modified: time.Unix(1, 0)}
	return forge(t, format, Formats(), entry{Path: "a", Folder: true}, file, int64(0), int64(8192), entry{Path: "c", LinkTo: "a/b"})
}

func TestEveryCutAndEveryChangedByteIsNoticed(t *testing.T) {
	stream := sample(t)
	_, err := Check(bytes.NewReader(stream))
	check(t, err)
	for i := range stream {
		changed := slices.Clone(stream)
		changed[i] ^= 1 << (i % 8)
		for what, bad := range map[string][]byte{"cut": stream[:i], "changed": changed, "extended": append(slices.Clone(stream), stream[i])} {
			if _, err := Check(bytes.NewReader(bad)); !errors.Is(err, errs.Invalid) && !errors.Is(err, errs.Precondition) {
				t.Fatalf("%s at %d: %v", what, i, err)
			}
		}
	}
}

func refused(t tester) map[string][]byte {
	with := func(parts ...any) []byte {
		return forge(t, format, nil, append([]any{entry{Path: "a", Folder: true}, entry{Path: "a/b", Folder: true}, entry{Path: "f"}}, parts...)...)
	}
	whole := sample(t)
	return map[string][]byte{
		"not a file that":                    []byte("hello\n"),
		"cut short":                          whole[:len(whole)-1],
		`format 2 of "backup"`:               forge(t, format+1, nil),
		`format 9999 of "database"`:          forge(t, format, map[string]int{"database": 9999}),
		`format 1 of "future"`:               forge(t, format, map[string]int{"future": 1}),
		`"../out": that is no path`:          with(entry{Path: "../out"}),
		`"a/../../out": that is no path`:     with(entry{Path: "a/../../out"}),
		`"/out": that is no path`:            with(entry{Path: "/out"}),
		`".": it comes twice`:                with(entry{Path: ".", Folder: true}),
		`"f": it comes twice`:                with(entry{Path: "f"}),
		`"f/g": it comes twice, or before`:   with(entry{Path: "f/g"}),
		`links to "../neighbour"`:            with(entry{Path: "l", LinkTo: "../neighbour"}),
		`links to "a"`:                       with(entry{Path: "l", LinkTo: "a"}),
		`"setuid": it has a mode`:            with(entry{Path: "setuid", Mode: fs.ModeSetuid | 0o755}),
		`"symlink": it has a mode`:           with(entry{Path: "symlink", Mode: fs.ModeSymlink}),
		`"beyond": a block does not fit`:     with(entry{Path: "beyond", Bytes: 3}, int64(0)),
		`"backwards": a block does not fit`:  with(entry{Path: "backwards", Bytes: 30}, int64(8), int64(0)),
		`"a/b/run": it belongs to a live ma`: with(entry{Path: "a/b/run", Folder: true}),
		"restoring: file exists":             with(entry{Path: "restoring"}),
	}
}

func TestARefusedBackupLeavesNothing(t *testing.T) {
	parent := t.TempDir()
	check(t, errors.Join(os.WriteFile(filepath.Join(parent, "neighbour"), nil, 0o600), os.MkdirAll(filepath.Join(parent, "mount", lostAndFound), 0o700)))
	before := survey(t, parent)
	for want, stream := range refused(t) {
		for _, target := range []string{"mount", "new/data"} {
			_, err := Restore(bytes.NewReader(stream), datadir.Dir(filepath.Join(parent, target)))
			if after := survey(t, parent); err == nil || !strings.Contains(err.Error(), want) || !reflect.DeepEqual(after, before) {
				t.Errorf("got %v, want %q; left %q", err, want, after)
			}
		}
	}
	if _, err := Restore(bytes.NewReader(sample(t)), datadir.Dir(parent)); !errors.Is(err, errs.Conflict) || !reflect.DeepEqual(survey(t, parent), before) {
		t.Errorf("into a folder in use: %v", err)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestNoServerStartsOnHalfARestore(t *testing.T) {
	data := datadir.Dir(t.TempDir())
	_, err := Restore(readerFunc(func([]byte) (int, error) { return 0, cmp.Or(Tidy(data), io.EOF) }), data)
	if err == nil || !strings.Contains(err.Error(), "has not ended") {
		t.Errorf("got %v", err)
	}
}

// FuzzRead also forges checksums around its input, which would otherwise keep it from all that follows the first.
func FuzzRead(f *testing.F) {
	f.Add(sample(f), "a/c", "f", int64(4), int64(0))
	for _, stream := range refused(f) {
		f.Add(stream, "../a", "", int64(-1), int64(1<<62))
	}
	f.Fuzz(func(t *testing.T, stream []byte, path, link string, size, offset int64) {
		forged := forge(t, format, nil, entry{Path: "a", Folder: true}, entry{Path: "f"}, entry{Path: link, LinkTo: path}, entry{Path: path, Bytes: size}, offset)
		for _, input := range [][]byte{stream, forged, forge(t, format, nil, entry{Path: path, Bytes: size}, offset)} {
			_, err := read(bytes.NewReader(input), func(e entry, data func(fsutil.PageSink) error) error {
				if !filepath.IsLocal(e.Path) || e.LinkTo != "" && !filepath.IsLocal(e.LinkTo) || e.Mode&^fs.ModePerm != 0 {
					t.Errorf("took %+v", e)
				}
				return data(func(at int64, block []byte) error {
					if at < 0 || at > e.Bytes || int64(len(block)) > min(e.Bytes-at, maxBlockBytes) {
						t.Errorf("took %d bytes at %d of %+v", len(block), at, e)
					}
					return nil
				})
			})
			if err != nil && !errors.Is(err, errs.Invalid) && !errors.Is(err, errs.Precondition) {
				t.Errorf("an error with no class: %v", err)
			}
		}
	})
}
