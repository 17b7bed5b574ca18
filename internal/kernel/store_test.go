package kernel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Users' data folders hold these bytes. A new format gets new constants; these stay, and must still open.
const (
	goldenHex     = "bdc0bfe6eba5e0f88482d0b1fb6e7d345204e05ebd584e4726b17016956de60e"
	goldenPointer = `{
  "format": 1,
  "release": "6.1.0-test",
  "digest": "sha256:` + goldenHex + `"
}
`
	goldenCatalog = `{
  "format": 1,
  "files": {
    "crc32c_fast": "kernel/arch/x86/crc32c-fast.ko",
    "crc32c_generic": "kernel/crypto/crc32c_generic.ko",
    "erofs": "kernel/fs/erofs.ko",
    "ext4": "kernel/fs/ext4.ko",
    "net_failover": "kernel/net_failover.ko",
    "virtio": "kernel/virtio.ko",
    "virtio_blk": "kernel/virtio_blk.ko",
    "virtio_net": "kernel/virtio_net.ko",
    "vmw_vsock_virtio_transport": "kernel/vmw_vsock_virtio_transport.ko"
  },
  "built_in": [
    "overlay",
    "virtio_console",
    "virtio_mmio",
    "crypto_crc16"
  ]
}
`
)

func goldenStore() files {
	store := files{
		"current.json":              []byte(goldenPointer),
		goldenHex + "/modules.json": []byte(goldenCatalog),
		goldenHex + "/vmlinux":      fakeVmlinux(""),
	}
	for name, data := range usualModules() {
		store[goldenHex+"/modules/"+name] = data
	}
	return store
}

func wantGoldenStore(t *testing.T, dir string) {
	t.Helper()
	if got := list(t, dir); !slices.Equal(got, slices.Sorted(slices.Values([]string{goldenHex, "current.json", "lock"}))) {
		t.Fatalf("the store holds %v", got)
	}
	for name, want := range goldenStore() {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func importUsual(t *testing.T, dir string) (*Kernel, error) {
	return NewStore(dir).Import(t.Context(), tempFile(t, fakeVmlinux("")), usualModules().write(t))
}

func TestFormat1Opens(t *testing.T) {
	dir := goldenStore().write(t)
	k, err := NewStore(dir).Current()
	check(t, err)
	if k.Release != testRelease || k.Digest != "sha256:"+goldenHex || k.Image != filepath.Join(dir, goldenHex, "vmlinux") {
		t.Errorf("got %+v", k)
	}
	check(t, k.WriteInitramfs(io.Discard, k.Image))
}

func TestImportWritesFormat1(t *testing.T) {
	// Neither the wrapping, the folder above, headers nor links make a difference.
	tree := files{testRelease + "/build/Makefile": nil}
	for name, data := range usualModules() {
		tree[testRelease+"/"+name] = data
	}
	modules, dir := tree.write(t), filepath.Join(t.TempDir(), "new")
	check(t, os.Symlink(tempFile(t, nil), filepath.Join(modules, testRelease, "link.ko")))
	_, err := NewStore(dir).Import(t.Context(), tempFile(t, fakeBzImage("xz", fakeVmlinux(""), 3)), modules)
	check(t, err)
	wantGoldenStore(t, dir)
}

func TestImportRepairsAndSweeps(t *testing.T) {
	for _, damaged := range []string{
		"current.json", goldenHex + "/vmlinux", goldenHex + "/modules.json", goldenHex + "/modules/kernel/virtio.ko",
		".tmp-killed/vmlinux", strings.Repeat("0", 64) + "/vmlinux",
	} {
		store := goldenStore()
		store[damaged] = []byte("junk")
		dir := store.write(t)
		_, err := importUsual(t, dir)
		check(t, err)
		wantGoldenStore(t, dir)
	}
}

func TestRepeatedImportsLeaveTheFilesInPlace(t *testing.T) {
	dir := goldenStore().write(t)
	image := filepath.Join(dir, goldenHex, "vmlinux")
	before := must(os.Stat(image))
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			if _, err := importUsual(t, dir); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	wantGoldenStore(t, dir)
	if !os.SameFile(before, must(os.Stat(image))) {
		t.Error("vmlinux was replaced")
	}
}

func TestImportWithoutModules(t *testing.T) {
	var markers strings.Builder
	for _, driver := range required {
		markers.WriteString(driver.marker + "\x00")
	}
	store := NewStore(t.TempDir())
	_, err := store.Import(t.Context(), tempFile(t, fakeVmlinux(strings.Replace(markers.String(), "erofs", "", 1))), "")
	wantError(t, err, errs.Precondition, "--modules")
	if got := errs.From(err).Detail("module"); got != "erofs" {
		t.Errorf("the missing module is %q", got)
	}
	k, err := store.Import(t.Context(), tempFile(t, fakeVmlinux(markers.String())), "")
	check(t, err)
	if modules, err := k.Modules(requiredModules()...); err != nil || len(modules) > 0 {
		t.Errorf("got %v, %v", namesOf(modules), err)
	}
}

func TestFailedImportChangesNothing(t *testing.T) {
	image := tempFile(t, fakeVmlinux("newer"))
	with := func(name string, data []byte) string {
		tree := usualModules()
		if tree[name] = data; data == nil {
			delete(tree, name)
		}
		return tree.write(t)
	}
	dir := goldenStore().write(t)
	must(importUsual(t, dir))
	for _, c := range []struct {
		image, modules string
		class          errs.Class
		want           string
	}{
		{image + ".absent", "", errs.Invalid, "cannot read the kernel"},
		{tempFile(t, []byte("text")), "", errs.Invalid, "not a Linux kernel"},
		{image, image + ".absent", errs.Invalid, "cannot read the modules folder"},
		{image, image, errs.Invalid, "is not a folder"},
		{image, t.TempDir(), errs.Precondition, "virtio_mmio neither built in"},
		{image, with("kernel/virtio.ko", nil), errs.Precondition, "virtio neither built in"},
		{image, with("kernel/virtio.ko", []byte("text")), errs.Precondition, "virtio.ko is damaged"},
		{image, with("kernel/virtio.ko", pack("xz", fakeModule())[:40]), errs.Precondition, "virtio.ko is damaged"},
		{image, with("kernel/aaa.ko", fakeModule("vermagic=5.4")), errs.Invalid, `is for kernel "5.4"`},
	} {
		_, err := NewStore(dir).Import(t.Context(), c.image, c.modules)
		wantError(t, err, c.class, c.want)
		wantGoldenStore(t, dir)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := NewStore(dir).Import(ctx, image, usualModules().write(t)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantGoldenStore(t, dir)
}

func TestCurrentSaysWhatToDo(t *testing.T) {
	for want, store := range map[string]files{
		"no guest kernel yet": {},
		"record is damaged":   {"current.json": []byte("{")},
		"is damaged: run":     {"current.json": []byte(`{"format":1,"digest":"sha256:../.."}`)},
		"vmlinux is missing":  {"current.json": []byte(goldenPointer)},
	} {
		_, err := NewStore(store.write(t)).Current()
		wantError(t, err, errs.Precondition, want)
		wantError(t, err, errs.Precondition, "run `hutch setup`")
	}
}

func TestNewerFormatIsLeftAlone(t *testing.T) {
	for _, newer := range []string{`{"format":2}`, `{"digest":["a"],"files":["a"],"format":2}`} {
		store := goldenStore()
		store[goldenHex+"/modules.json"] = []byte(newer)
		_, err := must(NewStore(store.write(t)).Current()).Modules("ext4")
		wantError(t, err, errs.Precondition, "upgrade hutch")

		dir := files{"current.json": []byte(newer)}.write(t)
		_, err = NewStore(dir).Current()
		wantError(t, err, errs.Precondition, "upgrade hutch")
		_, err = importUsual(t, dir)
		wantError(t, err, errs.Precondition, "upgrade hutch")
		if got := must(os.ReadFile(filepath.Join(dir, "current.json"))); string(got) != newer {
			t.Errorf("current.json is now %s", got)
		}
	}
}
