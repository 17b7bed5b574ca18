package changes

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
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func noMounts() map[string]bool { return nil }

// describe gives all that a layer must keep of a folder.
func describe(t rapid.TB, root string) map[string]string {
	files, firstNames := map[string]string{}, map[uint64]string{}
	if err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		name, inode := path[len(root):], info.Sys().(*syscall.Stat_t).Ino
		if firstNames[inode] == "" {
			firstNames[inode] = name
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		xattr := make([]byte, 1)
		_, _ = unix.Lgetxattr(path, "user.note", xattr)
		files[name] = fmt.Sprintf("%v %d %q %q %q %s", info.Mode(), info.ModTime().UnixNano(), content, target, xattr, firstNames[inode])
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

func TestLayersReproduceAnyChanges(t *testing.T) {
	t.Parallel()
	paths := rapid.SampledFrom([]string{"/a", "/b", "/c", "/a/a", "/a/b", "/b/a", "/b/b", "/a/a/a"})
	rapid.Check(t, func(r *rapid.T) {
		source, replica := t.TempDir(), t.TempDir()
		tracker := NewTracker(source, noMounts)
		if err := tracker.Mark(); err != nil {
			r.Fatal(err)
		}
		for range 2 {
			for range rapid.IntRange(0, 25).Draw(r, "changes") {
				path, other := source+paths.Draw(r, "path"), source+paths.Draw(r, "other")
				text := []byte(rapid.StringMatching("[xy]").Draw(r, "text"))
				write := func() error {
					return errors.Join(os.WriteFile(path, text, 0o600), os.Chtimes(path, time.Unix(1, 5), time.Unix(1, 5)))
				}
				changes := []func() error{
					write, write,
					func() error { return os.MkdirAll(path, 0o700) },
					func() error { return os.RemoveAll(path) },
					func() error { return os.Rename(path, other) },
					func() error { return os.Symlink("nowhere/at/all", path) },
					func() error { return os.Chmod(path, 0o751) },
					func() error { return unix.Lsetxattr(path, "user.note", text, 0) },
				}
				// Many fail, as when a folder is missing, and then change nothing.
				_ = rapid.SampledFrom(changes).Draw(r, "change")()
			}
			var layer bytes.Buffer
			if err := errors.Join(tracker.Export(&layer), NewTracker(replica, noMounts).Apply(&layer)); err != nil {
				r.Fatal(err)
			}
			if got, want := describe(r, replica), describe(r, source); !maps.Equal(got, want) {
				r.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestALayerHasOnlyWhatChanged(t *testing.T) {
	root := t.TempDir()
	tracker := NewTracker(root, func() map[string]bool { return map[string]bool{"/mounted": true} })
	write := func(name string) error {
		return errors.Join(os.MkdirAll(filepath.Dir(root+name), 0o755), os.WriteFile(root+name, []byte(name), 0o644))
	}
	export := func() (entries []string) {
		var layer bytes.Buffer
		if err := tracker.Export(&layer); err != nil {
			t.Fatal(err)
		}
		for archive := tar.NewReader(&layer); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				return entries
			} else if err != nil {
				t.Fatal(err)
			}
			entries = append(entries, header.Name+header.Linkname)
		}
	}
	if err := errors.Join(
		write("/kept/file"), write("/gone/file"), write("/deep/er/file"), write("/deep/other"), write("/mounted/file"), tracker.Mark(),
		os.RemoveAll(root+"/gone"), write("/deep/er/file"), write("/mounted/new"), write("/x"), os.Link(root+"/x", root+"/y"),
	); err != nil {
		t.Fatal(err)
	}
	if got, want := export(), []string{".wh.gone", "deep/", "deep/er/", "deep/er/file", "x", "yx"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := export(); got != nil {
		t.Errorf("with no change the layer has %q", got)
	}
}
