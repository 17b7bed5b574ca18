package kernel

import (
	"bufio"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// WriteInitramfs writes an uncompressed cpio archive that depends only on the kernel and the agent's bytes. It holds
// the agent as /init, /dev/console, and the modules that a guest needs as /modules/NNN-name.ko, in load order.
func (k *Kernel) WriteInitramfs(w io.Writer, agentPath string) error {
	agent, err := os.ReadFile(agentPath)
	if err != nil {
		return fmt.Errorf("read the guest agent: %w", err)
	}
	modules, err := k.modules(requiredModules(), optionalModules)
	if err != nil {
		return err
	}
	entries := []cpioEntry{
		{name: "dev", mode: unix.S_IFDIR | 0o755},
		{name: "dev/console", mode: unix.S_IFCHR | 0o600, major: 5, minor: 1},
		{name: "init", mode: unix.S_IFREG | 0o755, data: agent},
		{name: "modules", mode: unix.S_IFDIR | 0o755},
	}
	for i, module := range modules {
		name := fmt.Sprintf("modules/%03d-%s.ko", i, module.Name)
		entries = append(entries, cpioEntry{name: name, mode: unix.S_IFREG | 0o644, data: module.Data})
	}
	return writeCPIO(w, entries)
}

type cpioEntry struct {
	name         string
	mode         int
	major, minor int
	data         []byte
}

// writeCPIO writes the "newc" format of the kernel's Documentation/driver-api/early-userspace/buffer-format.rst.
func writeCPIO(w io.Writer, entries []cpioEntry) error {
	buffered := bufio.NewWriter(w)
	writePadded := func(data []byte) {
		// A bufio.Writer keeps its first error for Flush.
		_, _ = buffered.Write(data)
		_, _ = buffered.Write(make([]byte, align4(len(data))-len(data)))
	}
	for i, entry := range append(entries, cpioEntry{name: "TRAILER!!!"}) {
		const owner, links, modified, device, checksum = 0, 1, 0, 0, 0
		header := []byte("070701")
		for _, field := range []int{
			i + 1, entry.mode, owner, owner, links, modified, len(entry.data),
			device, device, entry.major, entry.minor, len(entry.name) + 1, checksum,
		} {
			header = fmt.Appendf(header, "%08x", field)
		}
		writePadded(append(header, entry.name+"\x00"...))
		writePadded(entry.data)
	}
	return buffered.Flush()
}
