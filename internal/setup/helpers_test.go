package setup

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestMain(m *testing.M) {
	// -rapid.seed on the command line overrides this.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, class errs.Class, texts ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got %v, want an error of class %q", err, class)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q does not say %q", err, text)
		}
	}
}

func needRoot(t *testing.T, programs ...string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("SKIPPED: needs root, for owners and namespaces")
	}
	for _, program := range programs {
		if !onPath(program) {
			t.Skipf("SKIPPED: needs %s on PATH", program)
		}
	}
}

func needNamespaces(t *testing.T) {
	t.Helper()
	if _, err := (command{args: []string{"true"}}).run(t.Context()); err != nil {
		t.Skipf("SKIPPED: needs PID and mount namespaces: %v", err)
	}
}

// newData has a space in its path, which must survive apt's settings and mmdebstrap's hooks.
func newData(t *testing.T) datadir.Dir { return datadir.Dir(filepath.Join(t.TempDir(), "my data")) }

func tempFile(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

// filesIn lists all but folders.
func filesIn(t *testing.T, dir datadir.Dir) (names []string) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(string(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	})
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	return names
}

// tarOf takes names and contents in turn.
func tarOf(t *testing.T, files ...string) []byte {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i := 0; i < len(files); i += 2 {
		check(t, w.WriteHeader(&tar.Header{Name: files[i], Mode: 0o644, Size: int64(len(files[i+1]))}))
		_, err := w.Write([]byte(files[i+1]))
		check(t, err)
	}
	check(t, w.Close())
	return archive.Bytes()
}

// kernelFile writes the least that passes for a vmlinux with every driver built in.
func kernelFile(t *testing.T, release string) string {
	t.Helper()
	const note = "\x04\x00\x00\x00\x00\x00\x00\x00\x12\x00\x00\x00Xen\x00"
	data, err := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(elf.EM_X86_64), Version: 1,
			Phoff: 64, Phentsize: 56, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_NOTE), Off: 120, Filesz: uint64(len(note))},
	})
	check(t, err)
	return tempFile(t, append(data, note+"Linux version "+release+" (test)\x00virtio-mmio\x00virtio_blk\x00"+
		"virtio_net\x00virtio_console\x00vmw_vsock_virtio_transport\x00erofs\x00overlay\x00ext4\x00"...))
}
