package node

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// diskReserveBytes is left for the database, and for the guests that are writing meanwhile.
const diskReserveBytes = 64 << 20

// checkRoomToSave refuses a save that would fill the disk, before it disturbs the sandbox or its neighbours. It counts only the
// memory, since copies of files may take no room at all.
func (n *Node) checkRoomToSave(r *resident) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(string(n.data), &disk); err == nil && int64(disk.Bfree)*disk.Bsize < r.machine.MemoryBytes()+diskReserveBytes {
		return syscall.ENOSPC
	}
	return nil
}
