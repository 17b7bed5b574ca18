package microvm

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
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

// mappingsFile says where the VMM has the guest's memory.
const mappingsFile = RunFolder + "/mappings.json"

// mapping is a part of a file in a process's memory.
type mapping struct{ Start, End, FileOffset int64 }

// noteMappings comes before the guest runs: Firecracker lays anonymous memory over what that gives back.
func (vm *VM) noteMappings(memoryPath string) error {
	mappings, err := findMappings(vm.PID(), memoryPath)
	text, _ := json.Marshal(mappings) // only numbers
	return cmp.Or(err, os.WriteFile(vm.Path(mappingsFile), text, 0o600))
}

// Restored reports whether the guest's memory is laid over a snapshot's.
func (vm *VM) Restored() bool { return fsutil.Exists(vm.Path(originFolder, MemoryFile)) }

func (vm *VM) mappings() (mappings []mapping, err error) {
	if !vm.Restored() {
		return findMappings(vm.PID(), vm.Path(ScratchMemory))
	} else if !fsutil.Exists(vm.Path(mappingsFile)) {
		return findMappings(vm.PID(), vm.Path(originFolder, MemoryFile)) // an earlier release started it
	}
	err = fsutil.ReadJSON(vm.Path(mappingsFile), &mappings)
	return mappings, err
}

// ReadWrittenPages gives those of a paused guest that was restored, or else that maps ScratchMemory privately.
func (vm *VM) ReadWrittenPages(ctx context.Context, sink fsutil.PageSink) error {
	mappings, err := vm.mappings()
	if err != nil {
		return err
	}
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", vm.PID()))
	if err != nil {
		return err
	}
	defer pagemap.Close()
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", vm.PID()))
	if err != nil {
		return err
	}
	defer memory.Close()
	// Or these could be another process's, which has come to have the PID.
	if err := vm.process.signal(0); err != nil {
		return err
	}
	buf := make([]byte, batchPages*fsutil.PageBytes)
	for _, m := range mappings {
		if err := eachPrivateRun(ctx, pagemap, m, func(address, length int64) error {
			if _, err := memory.ReadAt(buf[:length], address); err != nil {
				return err
			}
			return sink(m.FileOffset+address-m.Start, buf[:length])
		}); err != nil {
			return err
		}
	}
	return nil
}

// eachPrivateRun visits the pages that the process has written to, in runs of at most batchPages.
func eachPrivateRun(ctx context.Context, pagemap *os.File, m mapping, visit func(address, length int64) error) error {
	entries := make([]byte, batchPages*entryBytes)
	private := func(page int64) bool {
		entry := binary.NativeEndian.Uint64(entries[page*entryBytes:])
		return entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0
	}
	for address := m.Start; address < m.End && ctx.Err() == nil; address += batchPages * fsutil.PageBytes {
		pages := min(batchPages, (m.End-address)/fsutil.PageBytes)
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
		// btrfs and overlayfs show another device here than stat does, so the name stands in for it.
		if !strings.Contains(line, "/"+MemoryFile) {
			continue
		}
		var m mapping
		var permissions, device string
		var inode uint64
		_, err := fmt.Sscanf(line, "%x-%x %s %x %s %d", &m.Start, &m.End, &permissions, &m.FileOffset, &device, &inode)
		if err == nil && inode == file.Ino && permissions == "rw-p" && m.FileOffset <= file.Size-(m.End-m.Start) {
			mappings = append(mappings, m)
			mappedBytes += m.End - m.Start
		}
	}
	if mappedBytes != file.Size {
		return nil, errors.New("cannot find the guest's memory in the VMM's process")
	}
	return mappings, nil
}
