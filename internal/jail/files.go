package jail

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Lend lets the cell's user read and write a file, where a Mount shows it. Root stays the owner, so the user cannot change the
// mode. A file with another name is refused, since that may be a template's or a snapshot's.
func (c *Cell) Lend(path string) error {
	var file unix.Stat_t
	if err := unix.Lstat(path, &file); err != nil {
		return &os.PathError{Op: "lstat", Path: path, Err: err}
	} else if file.Nlink != 1 || file.Mode&unix.S_IFMT == unix.S_IFLNK {
		return fmt.Errorf("%s is a link, so no sandbox may write to it", path)
	}
	return errors.Join(os.Chown(path, 0, c.User), os.Chmod(path, 0o660))
}

// Seal lets no user write a file, and any read it where a Mount shows it. The folders around it keep the host's users out.
func Seal(path string) error { return errors.Join(os.Chown(path, 0, 0), os.Chmod(path, 0o444)) }

// Dial connects to a socket that the VMM has made in Root.Sockets. Whatever else it has put under that name is refused: a
// link there would lead root to any socket of the host's.
func (c *Cell) Dial(ctx context.Context, name string) (net.Conn, error) {
	path := procPath(c.VMM.PID, "root/"+name)
	handle, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(handle) //nolint:errcheck // it is only a name
	// The owner also shows that the PID has not come to mean another process.
	var file unix.Stat_t
	if err := unix.Fstat(handle, &file); err != nil || file.Mode&unix.S_IFMT != unix.S_IFSOCK || int(file.Uid) != c.User {
		return nil, fmt.Errorf("%s is not a socket of the VMM's", name)
	}
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", handle))
}
