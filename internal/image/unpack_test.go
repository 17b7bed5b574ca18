package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// outside stands, in an entry's name or link, for the absolute path of a folder beside the tree.
const outside = "OUTSIDE"

// describe lists all but the folders under dir, with each file's content and each link's target.
func describe(dir string) string {
	var lines []string
	must(0, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		switch path := filepath.Join(dir, name); {
		case err != nil || e.IsDir():
		case e.Type().IsRegular():
			lines = append(lines, name+"="+string(must(os.ReadFile(path))))
		case e.Type() == fs.ModeSymlink:
			lines = append(lines, name+"->"+must(os.Readlink(path)))
		default:
			lines = append(lines, name)
		}
		return err
	}))
	return strings.Join(lines, " ")
}

func statOf(path string) (stat unix.Stat_t) {
	must(0, unix.Lstat(path, &stat))
	return stat
}

// unpackBeside unpacks next to a folder "victim", fails if anything but the tree changes, and describes the tree.
func unpackBeside(t interface{ Fatalf(string, ...any) }, parent string, entries []entry) (string, error) {
	// The depth keeps even a faulty unpacker within the test's folder.
	top := must(os.MkdirTemp(parent, ""))
	home := filepath.Join(top, strings.Repeat("d/", 12))
	victim := filepath.Join(home, "victim")
	must(0, os.MkdirAll(victim, 0o700))
	must(0, os.WriteFile(filepath.Join(victim, "secret"), []byte("secret"), 0o600))
	files := must(newTree(filepath.Join(home, "root")))
	rest := func() (state string) {
		must(0, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
			if path == files.root {
				return fs.SkipDir
			}
			s := statOf(path)
			state += fmt.Sprintln(path, s.Ino, s.Mode, s.Uid, s.Nlink, s.Size, s.Mtim, s.Ctim)
			return err
		}))
		return state
	}
	before := rest()
	entries = slices.Clone(entries)
	for i := range entries {
		e := &entries[i]
		e.Name, e.Linkname = strings.ReplaceAll(e.Name, outside, victim), strings.ReplaceAll(e.Linkname, outside, victim)
		e.Uid, e.Gid = os.Geteuid(), os.Getegid()
	}
	err := files.unpack(bytes.NewReader(tarOf(entries...)))
	if err == nil && os.Geteuid() == 0 { // Root owns the folders that an archive does not list.
		err = files.finish()
	}
	if after := rest(); after != before {
		t.Fatalf("outside the tree,\n%s\nbecame\n%s", before, after)
	}
	return strings.ReplaceAll(describe(files.root), victim[1:], outside), err
}

func TestUnpackStaysInside(t *testing.T) {
	for name, c := range map[string]struct {
		entries []entry
		want    string // "" if the archive is refused
	}{
		"absolute name": {[]entry{regular(outside+"/secret", "x")}, "OUTSIDE/secret=x"},
		"through an absolute link": {
			[]entry{symlink("l", outside), regular("l/secret", "x")}, "l->/OUTSIDE OUTSIDE/secret=x",
		},
		"through a relative link": {
			[]entry{symlink("l", "../victim"), regular("l/secret", "x")}, "l->../victim victim/secret=x",
		},
		"through a chain": {
			[]entry{symlink("a", "."), symlink("a/b", "a/.."), regular("b/victim/secret", "x")},
			"a->. b->a/.. victim/secret=x",
		},
		"file over a link":   {[]entry{symlink("l", outside+"/secret"), regular("l", "x")}, "l=x"},
		"folder over a link": {[]entry{symlink("l", outside), folder("l"), regular("l/secret", "x")}, "l/secret=x"},
		"link over a folder": {[]entry{folder("l/secret"), symlink("l", outside)}, "l->/OUTSIDE"},
		"file over a hard link": {
			[]entry{regular("a", "x"), hardLink("b", "a"), regular("b", "y"), hardLink("a", "a")}, "a=x b=y",
		},
		"hard link to a link": {
			[]entry{symlink("a", "../victim/secret"), hardLink("b", "a")}, "a->../victim/secret b->../victim/secret",
		},
		"file over a pipe":         {[]entry{special(tar.TypeFifo, "a", ""), regular("a", "x")}, "a=x"},
		"climbing name":            {[]entry{regular("../victim/secret", "x")}, ""},
		"hard link outside":        {[]entry{hardLink("a", outside+"/secret")}, ""},
		"hard link through a link": {[]entry{symlink("l", outside), hardLink("a", "l/secret")}, ""},
		"hard link to a folder":    {[]entry{folder("a"), hardLink("b", "a")}, ""},
		"hard link to its child":   {[]entry{regular("a/b", ""), hardLink("a", "a/b")}, ""},
		"loop":                     {[]entry{symlink("a", "a"), regular("a/b", "")}, ""},
		"file as a folder":         {[]entry{regular("a", ""), regular("a/b", "")}, ""},
		"empty link":               {[]entry{symlink("a", "")}, ""},
		"long name":                {[]entry{regular(strings.Repeat("a", 256), "")}, ""},
		"huge attribute":           {[]entry{regular("a", "").withXattr("user.a", strings.Repeat("a", 70_000))}, ""},
		"unknown kind of ACL":      {[]entry{regular("a", "x").withXattr("system.posix_acl_other", "x")}, "a=x"},
		"default ACL on a file":    {[]entry{regular("a", "x").withXattr("system.posix_acl_default", plainACL)}, "a=x"},
		"macOS attribute":          {[]entry{regular("a", "x").withXattr("com.apple.quarantine", "x")}, "a=x"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := unpackBeside(t, t.TempDir(), c.entries)
			if c.want == "" {
				wantError(t, err, errs.Invalid, "the archive's entry")
			} else if err != nil || !slices.Equal(sortedFields(got), sortedFields(c.want)) {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}

// plainACL gives the owner, the group and others read access.
const plainACL = "\x02\x00\x00\x00" +
	"\x01\x00\x04\x00\xff\xff\xff\xff\x04\x00\x04\x00\xff\xff\xff\xff\x20\x00\x04\x00\xff\xff\xff\xff"

func sortedFields(text string) []string { return slices.Sorted(strings.FieldsSeq(text)) }

func TestNoArchiveEscapes(t *testing.T) {
	parent := t.TempDir()
	names := rapid.SampledFrom([]string{"a", "b", "a/b", "b/a", "a/secret", "b/secret", "a/victim/secret"})
	links := rapid.OneOf(names, rapid.SampledFrom([]string{
		".", "..", "a/..", "../victim", "../../victim", "../victim/secret", outside, outside + "/secret",
	}))
	kinds := rapid.SampledFrom([]byte{tar.TypeSymlink, tar.TypeSymlink, tar.TypeReg, tar.TypeDir, tar.TypeLink})
	entries := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) entry {
		return special(kinds.Draw(t, "kind"), names.Draw(t, "name"), links.Draw(t, "link"))
	}), 2, 6)
	rapid.Check(t, func(t *rapid.T) {
		got, err := unpackBeside(t, parent, entries.Draw(t, "entries"))
		if err != nil && !errors.Is(err, errs.Invalid) || strings.Contains(got, "=secret") {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

// Folders that names or links only imply count for nothing against a layer's limits.
func TestFolderBomb(t *testing.T) {
	deep := strings.Repeat("d/", 500)
	for name, entries := range map[string][]entry{
		"deep name":  {regular(deep+"a", "")},
		"deep link":  {symlink("l", deep), regular("l/a", "")},
		"attributes": {folder("a").withXattr("other.a", strings.Repeat("a", 20_000))},
	} {
		files := must(newTree(filepath.Join(t.TempDir(), "root")))
		files.spareBytes = 10_000
		for i := range entries {
			entries[i].Uid, entries[i].Gid = os.Geteuid(), os.Getegid()
		}
		if err := files.unpack(bytes.NewReader(tarOf(entries...))); !errors.Is(err, errs.TooLarge) {
			t.Errorf("%s: got %.200v", name, err)
		}
	}
}

func TestUnpackKeepsAttributes(t *testing.T) {
	needRoot(t)
	const capability = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	as := func(mode int64) func(*tar.Header) {
		return func(h *tar.Header) { h.Mode, h.Uid, h.Gid, h.ModTime = mode, 1000, 50, time.Unix(1234, 0) }
	}
	files := must(newTree(filepath.Join(t.TempDir(), "root")))
	err := files.unpack(bytes.NewReader(tarOf(
		folder("shared").with(as(0o3775)).withXattr("user.note", "text"),
		regular("shared/ping", "x").with(as(0o4755)).withXattr("security.capability", capability),
		hardLink("shared/ping6", "shared/ping"),
		symlink("shared/link", "ping").with(as(0o600)),
		device(tar.TypeChar, "dev/null", 1, 3).with(as(0o666)),
		device(tar.TypeBlock, "dev/last", 1<<12-1, 1<<20-1).with(as(0)),
		device(tar.TypeChar, "dev/replaced", 1, 3), regular("dev/replaced", "x").with(as(0o600)),
	)))
	if errors.Is(err, unix.EPERM) {
		t.Skipf("SKIPPED: needs CAP_MKNOD and CAP_SETFCAP: %v", err)
	}
	check(t, errors.Join(err, files.finish()))
	for name, want := range map[string]string{
		"shared":       "43775 1000:50 at 1234, device 0:0",
		"shared/ping6": "104755 1000:50 at 1234, device 0:0",
		"shared/link":  "120777 1000:50 at 1234, device 0:0",
		"dev":          "40755 0:0 at 0, device 0:0",
		"dev/null":     "20666 1000:50 at 1234, device 1:3",
		"dev/last":     "60000 1000:50 at 1234, device 4095:1048575",
		"dev/replaced": "100600 1000:50 at 1234, device 0:0",
	} {
		s := statOf(filepath.Join(files.root, name))
		got := fmt.Sprintf("%o %d:%d at %d, device %d:%d",
			s.Mode, s.Uid, s.Gid, s.Mtim.Sec, unix.Major(s.Rdev), unix.Minor(s.Rdev))
		if got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	for _, c := range [][3]string{{"shared/ping", "security.capability", capability}, {"shared", "user.note", "text"}} {
		value := make([]byte, 64)
		if n, err := unix.Getxattr(filepath.Join(files.root, c[0]), c[1], value); err != nil || string(value[:n]) != c[2] {
			t.Errorf("%s of %s is %q, %v", c[1], c[0], value, err)
		}
	}
}

func TestTwoStoresBuildTheSameRootImage(t *testing.T) {
	needRoot(t, "mkfs.erofs")
	var images [2][]byte
	for i := range images {
		s := NewStore(t.TempDir())
		template := addTemplate(t, s, symlink("bin", "usr/bin"), regular("bin/a", "text"), hardLink("b", "bin/a"))
		images[i] = must(os.ReadFile(must(s.RootImage(t.Context(), template))))
	}
	if !bytes.Equal(images[0], images[1]) {
		t.Error("they differ")
	}
}

func TestRootImageHoldsTheFiles(t *testing.T) {
	needRoot(t, "mkfs.erofs", "fsck.erofs")
	t.Chdir(t.TempDir())
	s := NewStore("-relative")
	template := addTemplate(t, s, symlink("bin", "usr/bin"), regular("bin/a", "text"), hardLink("b", "bin/a"))
	if s.HasRootImage(template) {
		t.Error("has an image before the first use")
	}
	path := must(filepath.Abs(must(s.RootImage(t.Context(), template))))
	if output, err := exec.CommandContext(t.Context(), "fsck.erofs", "--extract=out", path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if got := describe("out"); got != "b=text bin->usr/bin usr/bin/a=text" {
		t.Errorf("the image holds %s", got)
	}
	if mode := statOf(path).Mode & 0o777; mode != 0o444 || len(stored(t, s)) != 3 {
		t.Errorf("the image has mode %o, and the store holds %v", mode, stored(t, s))
	}
	if !s.HasRootImage(must(s.Add(template.Layers, Config{User: "other"}))) {
		t.Error("a template with the same layers does not share the image")
	}
}

// fakeMkfs makes a script the only program on PATH. The script finds the image's path in $8.
func fakeMkfs(t *testing.T, script string) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "mkfs.erofs"), []byte("#!/bin/sh\n"+script), 0o700))
	t.Setenv("PATH", dir)
}

func TestRootImageIsBuiltOnce(t *testing.T) {
	needRoot(t)
	s, log := NewStore(t.TempDir()), filepath.Join(t.TempDir(), "log")
	template := addTemplate(t, s)
	fakeMkfs(t, `printf %4096s image >"$8"; echo built >>`+log)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			path, err := NewStore(s.dir).RootImage(t.Context(), template)
			if data, _ := os.ReadFile(path); err != nil || !strings.HasSuffix(string(data), "image") {
				t.Errorf("got %q, %v", data, err)
			}
		})
	}
	group.Wait()
	if got := string(must(os.ReadFile(log))); got != "built\n" {
		t.Errorf("the log holds %q", got)
	}
}

func TestFailedRootImageLeavesNothing(t *testing.T) {
	needRoot(t)
	s := NewStore(t.TempDir())
	good, bad := addTemplate(t, s, regular("a", "")), addTemplate(t, s, regular("a", ""), regular("a/b", ""))
	before := stored(t, s)
	fails := func(ctx context.Context, template Template) error {
		_, err := s.RootImage(ctx, template)
		if after := stored(t, s); !slices.Equal(after, before) {
			t.Errorf("after %v, the store holds %v", err, after)
		}
		return err
	}
	t.Setenv("PATH", "")
	wantError(t, fails(t.Context(), good), errs.Precondition, "erofs-utils")
	fakeMkfs(t, `echo half >"$8"; echo No space left on device; exit 1`)
	wantError(t, fails(t.Context(), good), errs.Exhausted, "free some space")
	wantError(t, fails(t.Context(), bad), errs.Invalid, `"a/b"`)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := fails(ctx, good); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
