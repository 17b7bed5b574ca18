package qemu

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// The bits of an entry in /proc/PID/pagemap.
const (
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61

	entryBytes = 8
	batchPages = 2048
)

// mapping is a part of a file in a process's memory.
type mapping struct{ start, end, fileOffset int64 }

// saveMemory writes to target the file base as a process sees it, which maps it privately and is not writing to it.
func saveMemory(ctx context.Context, pid int, base, target string) error {
	mappings, err := findMappings(pid, base)
	if err != nil {
		return err
	}
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	if err != nil {
		return err
	}
	defer pagemap.Close()
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return err
	}
	defer memory.Close()
	if err := fsutil.Clone(base, target); err != nil {
		return err
	}
	out, err := os.OpenFile(target, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer out.Close()
	buf := make([]byte, batchPages*fsutil.PageBytes)
	for _, m := range mappings {
		if err := eachPrivateRun(ctx, pagemap, m, func(address, length int64) error {
			if _, err := memory.ReadAt(buf[:length], address); err != nil {
				return err
			}
			return fsutil.WriteSparse(out, buf[:length], m.fileOffset+address-m.start)
		}); err != nil {
			return err
		}
	}
	return out.Close()
}

// eachPrivateRun visits the pages that the process has written to, in runs of at most batchPages.
func eachPrivateRun(ctx context.Context, pagemap *os.File, m mapping, visit func(address, length int64) error) error {
	entries := make([]byte, batchPages*entryBytes)
	private := func(page int64) bool {
		entry := binary.NativeEndian.Uint64(entries[page*entryBytes:])
		return entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0
	}
	for address := m.start; address < m.end && ctx.Err() == nil; address += batchPages * fsutil.PageBytes {
		pages := min(batchPages, (m.end-address)/fsutil.PageBytes)
		if _, err := pagemap.ReadAt(entries[:pages*entryBytes], address/fsutil.PageBytes*entryBytes); err != nil {
			return err
		}
		for page := int64(0); page < pages; page++ {
			first := page
			for page < pages && private(page) {
				page++
			}
			if page > first {
				if err := visit(address+first*fsutil.PageBytes, (page-first)*fsutil.PageBytes); err != nil {
					return err
				}
			}
		}
	}
	return ctx.Err()
}

// findMappings fails unless the process maps all of the file, once.
func findMappings(pid int, path string) ([]mapping, error) {
	var file syscall.Stat_t
	if err := syscall.Stat(path, &file); err != nil {
		return nil, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	var mappings []mapping
	var mappedBytes int64
	for line := range strings.Lines(string(maps)) {
		var m mapping
		var permissions, device string
		var inode uint64
		_, err := fmt.Sscanf(line, "%x-%x %s %x %s %d", &m.start, &m.end, &permissions, &m.fileOffset, &device, &inode)
		// btrfs and overlayfs show another device here than stat does, so the name stands in for it.
		ofFile := err == nil && inode == file.Ino && permissions == "rw-p" && strings.Contains(line, "/memory")
		if ofFile && m.fileOffset <= file.Size-(m.end-m.start) {
			mappings = append(mappings, m)
			mappedBytes += m.end - m.start
		}
	}
	if mappedBytes != file.Size {
		return nil, errors.New("cannot find the guest's memory in QEMU's process")
	}
	return mappings, nil
}
