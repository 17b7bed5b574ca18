package kernel

import (
	"bytes"
	"debug/elf"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryWrappingGivesTheSameKernel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plain := fakeVmlinux(rapid.String().Draw(t, "text"))
		method := rapid.SampledFrom(methods).Draw(t, "method")
		bzImage := fakeBzImage(method, plain, rapid.Byte().Draw(t, "setup sectors"))
		for _, data := range [][]byte{plain, pack(method, plain), bzImage, append(bzImage, "signature"...)} {
			image, err := parseImage(data)
			if err != nil || image.release != testRelease || !bytes.Equal(image.data, plain) {
				t.Fatalf("got %+v, %v", image, err)
			}
		}
	})
}

func TestDecompressWhatTheKernelBuildWrites(t *testing.T) {
	// Calls give XZ's branch filter something to change, and the length gives LZ4 a second block.
	plain := append(bytes.Repeat([]byte("\xe8\x10\x00\x00\x00"), 1000), make([]byte, lz4BlockBytes)...)
	for _, args := range [][]string{
		{"gzip", "-n"}, {"lz4", "-l"}, {"zstd", "--long=27"}, {"xz", "--check=crc32", "--x86", "--lzma2=preset=0"},
	} {
		t.Run(args[0], func(t *testing.T) {
			if _, err := exec.LookPath(args[0]); err != nil {
				t.Skipf("SKIPPED: needs %s on PATH", args[0])
			}
			cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
			cmd.Stdin = bytes.NewReader(plain)
			packed, err := cmd.Output()
			check(t, err)
			if got, err := decompress(packed); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("got %d bytes, %v", len(got), err)
			}
		})
	}
}

func unusableKernels() map[string]struct {
	data []byte
	want string
} {
	patched := func(data []byte, at int, text string) []byte {
		copy(data[at:], text)
		return data
	}
	bzImage := func() []byte { return fakeBzImage("gzip", fakeVmlinux(""), 1) }
	return map[string]struct {
		data []byte
		want string
	}{
		"empty":            {nil, "not a Linux kernel"},
		"text":             {[]byte("<html>404</html>"), "not a Linux kernel"},
		"initrd":           {pack("gzip", []byte("070701")), "not a Linux kernel"},
		"program":          {fakeELF(elf.EM_X86_64, "", "main"), "not a Linux kernel"},
		"no PVH":           {fakeELF(elf.EM_X86_64, otherNote, testBanner), "CONFIG_PVH=y"},
		"endless note":     {fakeELF(elf.EM_X86_64, strings.Repeat("\xff", 16), testBanner), "CONFIG_PVH=y"},
		"arm64 ELF":        {fakeELF(elf.EM_AARCH64, pvhNote, testBanner), "AARCH64: give an x86-64"},
		"arm64 Image.gz":   {pack("gzip", patched(make([]byte, 64), 0x38, "ARM\x64")), "arm64: give an x86-64"},
		"RISC-V Image":     {patched(make([]byte, 64), 0x38, "RSC\x05"), "RISC-V: give an x86-64"},
		"old protocol":     {patched(bzImage(), 0x206, "\x07\x02"), "older than 2.08"},
		"payload past end": {patched(bzImage(), 0x248, "\xff\xff\xff\xff"), "truncated"},
		"empty payload":    {patched(bzImage(), 0x24c, "\x00\x00\x00\x00"), "truncated"},
		"damaged payload":  {patched(bzImage(), len(bzImage())-8, "crc!"), "damaged"},
		"bzip2 payload":    {fakeBzImage("", []byte("BZh91AY"), 1), "give its ELF vmlinux"},
	}
}

func TestUnusableKernels(t *testing.T) {
	for name, c := range unusableKernels() {
		if _, err := parseImage(c.data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestNoTruncatedKernelIsAccepted(t *testing.T) {
	plain := fakeVmlinux("")
	forms := map[string][]byte{"ELF": plain, "bzImage": fakeBzImage("gzip", plain, 1)}
	for _, method := range methods {
		forms[method] = pack(method, plain)
	}
	for name, data := range forms {
		for length := range data {
			if _, err := parseImage(data[:length]); err == nil {
				t.Errorf("%s: accepted %d of %d bytes", name, length, len(data))
			}
		}
	}
}

func FuzzParseImage(f *testing.F) {
	f.Add(fakeVmlinux(""))
	for _, method := range methods {
		f.Add(fakeBzImage(method, fakeVmlinux(""), 1))
	}
	for _, c := range unusableKernels() {
		f.Add(c.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		image, err := parseImage(data)
		if err != nil {
			return
		}
		again, err := parseImage(image.data)
		if err != nil || image.release == "" || again.release != image.release || !bytes.Equal(again.data, image.data) {
			t.Fatalf("the stored form of %q does not import as itself: %v", image.release, err)
		}
	})
}
