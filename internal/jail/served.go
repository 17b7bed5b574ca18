package jail

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Served is a whole file system that gVisor's gofer serves to the guest, and of which gVisor's kernel may thus have files open.
type Served struct {
	Device   uint64 `json:"device"`
	Writable bool   `json:"writable,omitempty"`
}

// Serve records those that Inspect is to accept, by where the gofer has them.
func (c *Cell) Serve(served map[string]Served) error {
	c.Served = served
	return c.record()
}

func (c *Cell) serves(device uint64) bool {
	for _, each := range c.Served {
		if each.Device == device {
			return true
		}
	}
	return false
}

// DeletedBytes is the size of the served files that gVisor's kernel has open, and that have no name.
func (c *Cell) DeletedBytes() (total int64) {
	if len(c.Served) == 0 {
		return 0
	}
	counted := map[fileID]bool{}
	for _, pid := range c.Group.Processes() {
		// The gofer is late in closing its own.
		if !c.isUser(readStatus(procPath(pid, "status"))["Uid"]) {
			continue
		}
		descriptors, _ := os.ReadDir(procPath(pid, "fd")) // it may have ended
		for _, fd := range descriptors {
			var file unix.Stat_t
			if unix.Stat(procPath(pid, "fd/"+fd.Name()), &file) == nil && file.Nlink == 0 && c.serves(file.Dev) && !counted[idOf(&file)] {
				total, counted[idOf(&file)] = total+file.Size, true
			}
		}
	}
	return total
}

// SyncServed has the host's kernel write the served file systems out. Only the gofer's root leads to them.
func (c *Cell) SyncServed() (err error) {
	for path, served := range c.Served {
		if served.Writable {
			err = errors.Join(err, c.syncServed(path, served.Device))
		}
	}
	return err
}

func (c *Cell) syncServed(path string, device uint64) error {
	for _, pid := range c.Group.Processes() {
		if c.isUser(readStatus(procPath(pid, "status"))["Uid"]) {
			continue
		}
		folder, err := os.OpenFile(procPath(pid, "root"+path), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		defer folder.Close()
		var stat unix.Stat_t
		if unix.Fstat(int(folder.Fd()), &stat) == nil && stat.Dev == device {
			return os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd())))
		}
	}
	return fmt.Errorf("no process of the sandbox's serves %s", path)
}
