package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Offsets in a bzImage, from the kernel's Documentation/arch/x86/boot.rst.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	protocolAt      = 0x206
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250

	headerMagic = "HdrS"
	minProtocol = 0x208 // the first that locates the payload
	sectorBytes = 512
)

// pvhNoteType is XEN_ELFNOTE_PHYS32_ENTRY.
const pvhNoteType = 18

var (
	bannerPattern = regexp.MustCompile(`Linux version ([0-9][!-~]{0,63}) \(`)

	errNotKernel = errors.New("it is not a Linux kernel: give a bzImage (such as /boot/vmlinuz-*) or an ELF vmlinux")
	errTruncated = errors.New("it is truncated: copy or download it again")
)

// vmlinux is an uncompressed kernel that both VMMs can boot.
type vmlinux struct {
	data    []byte
	release string
}

func readImage(path string) (*vmlinux, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, errs.New(errs.Invalid, "cannot read the kernel: %w", err)
	}
	image, err := parseImage(data)
	if err != nil {
		return nil, errs.New(errs.Invalid, "cannot use the kernel %s: %w", path, err)
	}
	return image, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readBounded(file)
}

func parseImage(data []byte) (*vmlinux, error) {
	data, err := unwrap(data)
	if err != nil {
		return nil, err
	}
	switch {
	case hasMagic(data, 0, elf.ELFMAG):
		return parseELF(data)
	case hasMagic(data, 0x38, "ARM\x64"):
		return nil, wrongArchitecture("arm64")
	case hasMagic(data, 0x38, "RSC\x05"):
		return nil, wrongArchitecture("RISC-V")
	}
	return nil, errNotKernel
}

// unwrap takes a kernel out of a bzImage or a compressed file, and returns anything else as it is.
func unwrap(data []byte) ([]byte, error) {
	isBzImage := !hasMagic(data, 0, elf.ELFMAG) && hasMagic(data, headerMagicAt, headerMagic)
	if isBzImage {
		var err error
		if data, err = bzImagePayload(data); err != nil {
			return nil, err
		}
	}
	plain, err := decompress(data)
	switch {
	case err == nil:
		return plain, nil
	case !errors.Is(err, errNotCompressed):
		return nil, fmt.Errorf("it is truncated or damaged (%w): copy or download it again", err)
	case isBzImage:
		return nil, fmt.Errorf("it is %w: give its ELF vmlinux instead", err)
	}
	return data, nil
}

func bzImagePayload(data []byte) ([]byte, error) {
	if len(data) < headerEnd {
		return nil, errTruncated
	}
	if binary.LittleEndian.Uint16(data[protocolAt:]) < minProtocol {
		return nil, errors.New("its boot protocol is older than 2.08: use a current kernel")
	}
	sectors := int(data[setupSectorsAt])
	if sectors == 0 {
		sectors = 4
	}
	start := (sectors+1)*sectorBytes + int(binary.LittleEndian.Uint32(data[payloadOffsetAt:]))
	end := start + int(binary.LittleEndian.Uint32(data[payloadLengthAt:]))
	if end > len(data) || end-start < 4 {
		return nil, errTruncated
	}
	// The build appends the unpacked size, except to gzip, whose own trailer ends with it.
	if !hasMagic(data, start, gzipMagic) {
		end -= 4
	}
	return data[start:end], nil
}

func parseELF(data []byte) (*vmlinux, error) {
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it is truncated or damaged (%w): copy or download it again", err)
	}
	if file.Machine != elf.EM_X86_64 || file.Class != elf.ELFCLASS64 {
		return nil, wrongArchitecture(file.Machine.String())
	}
	hasPVH := false
	for _, segment := range file.Progs {
		if size := uint64(len(data)); segment.Off > size || segment.Filesz > size-segment.Off {
			return nil, errTruncated
		}
		if segment.Type == elf.PT_NOTE && hasPVHNote(data[segment.Off:][:segment.Filesz]) {
			hasPVH = true
		}
	}
	banner := bannerPattern.FindSubmatch(data)
	if banner == nil {
		return nil, errNotKernel
	}
	if !hasPVH {
		return nil, errors.New("it has no PVH entry point, which QEMU needs: build it with CONFIG_PVH=y")
	}
	return &vmlinux{data: data, release: string(banner[1])}, nil
}

func hasPVHNote(notes []byte) bool {
	const headerBytes = 12
	for len(notes) >= headerBytes {
		nameBytes := int(binary.LittleEndian.Uint32(notes))
		valueBytes := int(binary.LittleEndian.Uint32(notes[4:]))
		if binary.LittleEndian.Uint32(notes[8:]) == pvhNoteType && hasMagic(notes, headerBytes, "Xen\x00") {
			return true
		}
		notes = notes[min(len(notes), headerBytes+align4(nameBytes)+align4(valueBytes)):]
	}
	return false
}

func align4(n int) int { return (n + 3) &^ 3 }

func wrongArchitecture(name string) error {
	return fmt.Errorf("it is built for %s: give an x86-64 kernel", name)
}
