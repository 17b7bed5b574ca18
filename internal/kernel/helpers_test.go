package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	testRelease = "6.1.0-test"
	pvhNote     = "\x04\x00\x00\x00\x04\x00\x00\x00\x12\x00\x00\x00Xen\x00\x00\x00\x00\x01"
	otherNote   = "\x06\x00\x00\x00\x01\x00\x00\x00\x12\x00\x00\x00Linux\x00\x00\x00x\x00\x00\x00"
	testBanner  = "Linux version %s (\x00Linux version " + testRelease + " (builder)\x00"
)

var methods = []string{"gzip", "lz4", "xz", "zstd"}

func TestMain(m *testing.M) {
	// -rapid.seed on the command line overrides this.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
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

func encode(values ...any) (data []byte) {
	for _, value := range values {
		data = must(binary.Append(data, binary.LittleEndian, value))
	}
	return data
}

func elfHeader(machine elf.Machine) elf.Header64 {
	return elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Machine: uint16(machine), Version: 1}
}

func fakeELF(machine elf.Machine, notes, text string) []byte {
	const start = 64 + 2*56
	header := elfHeader(machine)
	header.Phoff, header.Phentsize, header.Phnum = 64, 56, 2
	return encode(header,
		elf.Prog64{Type: uint32(elf.PT_NOTE), Off: start, Filesz: uint64(len(notes))},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Off: start + uint64(len(notes)), Filesz: uint64(len(text))},
		[]byte(notes+text))
}

func fakeVmlinux(text string) []byte {
	return fakeELF(elf.EM_X86_64, otherNote+pvhNote, testBanner+text)
}

// fakeModule takes modinfo entries. A vermagic among them overrides the usual one.
func fakeModule(entries ...string) []byte {
	const names, start = "\x00.shstrtab\x00.modinfo\x00", 64 + 3*64
	info := "vermagic=" + testRelease + " SMP mod_unload\x00" + strings.Join(entries, "\x00") + "\x00"
	header := elfHeader(elf.EM_X86_64)
	header.Shoff, header.Shentsize, header.Shnum, header.Shstrndx = 64, 64, 3, 1
	return encode(header, elf.Section64{},
		elf.Section64{Name: 1, Type: uint32(elf.SHT_STRTAB), Off: start, Size: uint64(len(names))},
		elf.Section64{Name: 11, Type: uint32(elf.SHT_PROGBITS), Off: uint64(start + len(names)), Size: uint64(len(info))},
		[]byte(names+info))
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
	case "lz4":
		packed.WriteString(lz4Magic)
		for chunk := range slices.Chunk(data, 200) {
			block := make([]byte, lz4.CompressBlockBound(len(chunk)))
			n := must(lz4.CompressBlock(chunk, block, nil))
			packed.Write(encode(uint32(n), block[:n]))
		}
		return packed.Bytes()
	default:
		return data
	}
	must(w.Write(data))
	must(0, w.Close())
	return packed.Bytes()
}

// fakeBzImage spells the boot protocol's offsets itself, so as not to share a mistake with the parser.
func fakeBzImage(method string, plain []byte, setupSectors byte) []byte {
	const payloadOffset = 0x2cc
	payload := pack(method, plain)
	if method != "gzip" {
		payload = encode(payload, uint32(len(plain)))
	}
	sectors := int(setupSectors)
	if sectors == 0 {
		sectors = 4
	}
	head := make([]byte, (sectors+1)*512+payloadOffset)
	head[0x1f1] = setupSectors
	copy(head[0x202:], "HdrS\x0f\x02")
	copy(head[0x248:], encode(uint32(payloadOffset), uint32(len(payload))))
	return append(head, payload...)
}

type files map[string][]byte

func (f files) write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range f {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, data, 0o600))
	}
	return dir
}

func tempFile(t testing.TB, data []byte) string {
	return filepath.Join(files{"file": data}.write(t), "file")
}

// usualModules is a tree like Debian's: some drivers are built in, and the others depend on each other.
func usualModules() files {
	return files{
		"modules.builtin":         []byte("kernel/fs/overlay.ko\nkernel/virtio_console.ko\nkernel/virtio-mmio.ko\n"),
		"modules.builtin.modinfo": []byte("crc16.alias=crypto-crc16\x00virtio_console.alias=virtio:d03\x00"),

		"kernel/virtio.ko":                     fakeModule("depends="),
		"kernel/virtio_blk.ko":                 fakeModule("depends=virtio"),
		"kernel/virtio_net.ko":                 fakeModule("depends=virtio,net-failover"),
		"kernel/net_failover.ko":               fakeModule(),
		"kernel/vmw_vsock_virtio_transport.ko": fakeModule("depends=virtio"),
		"kernel/fs/erofs.ko":                   fakeModule(),
		"kernel/fs/ext4.ko":                    fakeModule("softdep=pre: crypto-crc32c crypto-crc16 absent"),
		"kernel/arch/x86/crc32c-fast.ko":       fakeModule("alias=crypto-crc32c"),
		"kernel/crypto/crc32c_generic.ko":      fakeModule("alias=crypto-crc32c"),
	}
}

func namesOf(modules []Module) (names []string) {
	for _, module := range modules {
		names = append(names, module.Name)
	}
	return names
}

func list(t testing.TB, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
