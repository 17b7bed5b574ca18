package fsutil_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const page = fsutil.PageBytes

// scribble writes runs of data and of zeros at any alignment, to the file and to the model of it that it returns.
func scribble(t *rapid.T, path string, write func(*os.File, []byte, int64) error) string {
	size := rapid.SampledFrom([]int{0, 1, 8, 300}).Draw(t, "pages")*page + rapid.IntRange(0, page).Draw(t, "tail")
	model := make([]byte, size)
	must(t, fsutil.CreateSparse(path, int64(size)))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	for range rapid.IntRange(0, 5).Draw(t, "writes") {
		offset := rapid.IntRange(0, size).Draw(t, "offset")
		var data []byte
		for range rapid.IntRange(1, 3).Draw(t, "runs") {
			length := rapid.SampledFrom([]int{1, page - 1, page, 2*page + 1, 280 * page}).Draw(t, "length")
			data = append(data, bytes.Repeat([]byte{rapid.ByteRange(0, 2).Draw(t, "fill")}, length)...)
		}
		data = data[:copy(model[offset:], data)]
		must(t, write(file, data, int64(offset)))
	}
	return string(model)
}

func TestCloneEqualsItsSource(t *testing.T) {
	dir := t.TempDir()
	from, to := filepath.Join(dir, "from"), filepath.Join(dir, "to")
	rapid.Check(t, func(t *rapid.T) {
		_, _ = os.Remove(from), os.Remove(to)
		want := scribble(t, from, func(file *os.File, data []byte, offset int64) error {
			_, err := file.WriteAt(data, offset)
			return err
		})
		must(t, fsutil.Clone(from, to))
		if read(t, to) != want {
			t.Fatal("the clone differs")
		}
	})
}

func TestWriteSparseEqualsWriteAt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	rapid.Check(t, func(t *rapid.T) {
		_ = os.Remove(path)
		if want := scribble(t, path, fsutil.WriteSparse); read(t, path) != want {
			t.Fatal("the file differs")
		}
	})
}

func TestZerosTakeNoSpace(t *testing.T) {
	const size = 1024 * page
	dir := t.TempDir()
	from, to := filepath.Join(dir, "from"), filepath.Join(dir, "to")
	sparse := func(path string) bool { return stat(t, path).Sys().(*syscall.Stat_t).Blocks*512 < size/4 }
	must(t, fsutil.CreateSparse(from, size))
	if !sparse(from) {
		t.Skip("this file system has no holes")
	}
	must(t, os.WriteFile(from, bytes.Repeat([]byte{1}, size), 0o600))
	file, err := os.OpenFile(from, os.O_WRONLY, 0)
	must(t, err)
	must(t, errors.Join(fsutil.WriteSparse(file, make([]byte, size-2*page), page), file.Close()))
	must(t, fsutil.Clone(from, to))
	if !sparse(from) || !sparse(to) {
		t.Errorf("sparse: source %v, clone %v", sparse(from), sparse(to))
	}
}

func TestCloneIsSeparateAndShareIsNot(t *testing.T) {
	dir := t.TempDir()
	from, cloned, shared := filepath.Join(dir, "from"), filepath.Join(dir, "cloned"), filepath.Join(dir, "shared")
	must(t, os.WriteFile(from, []byte("data"), 0o400))
	must(t, errors.Join(fsutil.Clone(from, cloned), fsutil.Share(from, shared)))
	if info := stat(t, cloned); os.SameFile(stat(t, from), info) || info.Mode() != 0o400 {
		t.Errorf("the clone is the same file, or has mode %v", info.Mode())
	}
	if !os.SameFile(stat(t, from), stat(t, shared)) {
		t.Error("Share made a copy")
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	dir := t.TempDir()
	from, to := filepath.Join(dir, "from"), filepath.Join(dir, "to")
	must(t, errors.Join(os.WriteFile(from, []byte("new"), 0o600), os.WriteFile(to, []byte("old"), 0o600)))
	for i, err := range []error{fsutil.Clone(from, to), fsutil.Share(from, to), fsutil.CreateSparse(to, 1)} {
		if !errors.Is(err, fs.ErrExist) || read(t, to) != "old" {
			t.Errorf("call %d gave %v, and left %q", i, err, read(t, to))
		}
	}
}

func TestFailureLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	to := filepath.Join(dir, "to")
	if err := fsutil.Clone(filepath.Join(dir, "missing"), to); err == nil || fsutil.Exists(to) {
		t.Errorf("Clone gave %v; file left: %v", err, fsutil.Exists(to))
	}
	if err := fsutil.CreateSparse(to, -1); err == nil || fsutil.Exists(to) {
		t.Errorf("CreateSparse gave %v; file left: %v", err, fsutil.Exists(to))
	}
}
