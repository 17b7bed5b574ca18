package fsutil_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatal(args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t tester, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func stat(t tester, path string) fs.FileInfo {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	return info
}

func TestWriteAtomicReplacesWhollyOrNotAtAll(t *testing.T) {
	for _, test := range []struct {
		failure error
		content string
		mode    fs.FileMode
	}{{nil, "new", 0o666}, {io.ErrShortWrite, "old", 0o600}} {
		dir := t.TempDir()
		path := filepath.Join(dir, "file")
		must(t, fsutil.WriteFile(path, []byte("old"), 0o600))
		err := fsutil.WriteAtomic(path, 0o666, func(w io.Writer) error {
			_, err := io.WriteString(w, "new")
			if got := read(t, path); got != "old" {
				t.Errorf("a reader saw %q midway", got)
			}
			return errors.Join(err, test.failure)
		})
		if got, mode := read(t, path), stat(t, path).Mode(); !errors.Is(err, test.failure) || got != test.content || mode != test.mode {
			t.Errorf("got %q, %v, %v; want %+v", got, mode, err, test)
		}
		if left, _ := os.ReadDir(dir); len(left) != 1 {
			t.Errorf("the folder holds %v", left)
		}
	}
}

func TestWriteAtomicCleansUpAfterAFailedRename(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "taken"), 0o700))
	err := fsutil.WriteFile(filepath.Join(dir, "taken"), nil, 0o600)
	if left, _ := os.ReadDir(dir); err == nil || len(left) != 1 {
		t.Errorf("got %v, and the folder holds %v", err, left)
	}
}

func TestJSONFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "value.json")
	var got map[string]int
	if err := fsutil.ReadJSON(path, &got); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	must(t, fsutil.WriteJSON(path, map[string]int{"a": 1}))
	must(t, fsutil.ReadJSON(path, &got))
	if mode := stat(t, path).Mode(); got["a"] != 1 || mode != 0o600 {
		t.Errorf("got %v with mode %v", got, mode)
	}
	must(t, os.Truncate(path, 3))
	if err := fsutil.ReadJSON(path, &got); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("a damaged file gave %v, which must name it", err)
	}
}

func TestExistsSeesADanglingLink(t *testing.T) {
	dir := t.TempDir()
	link, missing := filepath.Join(dir, "link"), filepath.Join(dir, "missing")
	must(t, os.Symlink(missing, link))
	if !fsutil.Exists(link) || fsutil.Exists(missing) {
		t.Error("the link must exist, and its target not")
	}
}

func TestDigestsReadAgainOnlyAfterAChange(t *testing.T) {
	const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
	path := filepath.Join(t.TempDir(), "file")
	var digests fsutil.Digests
	if _, err := digests.Of(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	for _, step := range []struct {
		content  string
		modified int64
		wantABC  bool
	}{{"abc", 1, true}, {"xyz", 1, true}, {"xyz", 2, false}, {"abc", 3, true}, {"abcd", 3, false}} {
		must(t, os.WriteFile(path, []byte(step.content), 0o600))
		must(t, os.Chtimes(path, time.Time{}, time.Unix(step.modified, 0)))
		if got, err := digests.Of(path); err != nil || (got == abc) != step.wantABC {
			t.Errorf("%+v: got %s, %v", step, got, err)
		}
	}
}

func TestTryLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	unlockFirst, err := fsutil.TryLock(path)
	must(t, err)
	unlockFirst()
	unlockSecond, err := fsutil.TryLock(path)
	must(t, err)
	defer unlockSecond()
	unlockFirst() // must not release the second, which may have the same descriptor
	if _, err := fsutil.TryLock(path); !errors.Is(err, fsutil.ErrLocked) {
		t.Errorf("a held lock gave %v", err)
	}
}

func TestLockLosesNoUpdate(t *testing.T) {
	dir := t.TempDir()
	tally := filepath.Join(dir, "tally")
	must(t, os.WriteFile(tally, nil, 0o600))
	var workers sync.WaitGroup
	for range 32 {
		workers.Go(func() {
			unlock, err := fsutil.Lock(filepath.Join(dir, "lock"))
			if err != nil {
				t.Error(err)
				return
			}
			defer unlock()
			marks, err := os.ReadFile(tally)
			if err := errors.Join(err, fsutil.WriteFile(tally, append(marks, '|'), 0o600)); err != nil {
				t.Error(err)
			}
		})
	}
	workers.Wait()
	if got := len(read(t, tally)); got != 32 {
		t.Errorf("%d of 32 updates were kept", got)
	}
}

func TestSocketInADeepFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200), strings.Repeat("e", 200))
	must(t, os.MkdirAll(dir, 0o700))
	path := filepath.Join(dir, "api.sock")
	must(t, os.WriteFile(path, []byte("stale"), 0o644))

	listener, err := fsutil.ListenUnix(path)
	must(t, err)
	client, err := fsutil.DialUnix(t.Context(), path)
	must(t, err)
	_, err = io.WriteString(client, "hello")
	must(t, errors.Join(err, client.Close()))
	server, err := listener.Accept()
	must(t, err)
	defer server.Close()
	if got, err := io.ReadAll(server); string(got) != "hello" {
		t.Errorf("got %q, %v", got, err)
	}

	must(t, listener.Close())
	if mode := stat(t, path).Mode(); mode != fs.ModeSocket|0o600 {
		t.Errorf("mode = %v", mode)
	}
	if _, err := fsutil.DialUnix(t.Context(), path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("a closed socket gave %v, which must name its real path", err)
	}
}
