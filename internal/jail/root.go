package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Access is what a VMM may do with a file, if the file's mode lets it too.
type Access uintptr

// The kinds of access.
const (
	Read    Access = unix.MS_RDONLY | unix.MS_NOEXEC
	Execute Access = unix.MS_RDONLY
	Write   Access = unix.MS_NOEXEC
)

// Mount shows a VMM one file of the host's. It is never a folder, so the VMM can neither make nor replace a name there.
type Mount struct {
	Source, Target string
	Access         Access
}

// Root is all that a VMM sees of the file system.
type Root struct {
	Mounts []Mount
	// Devices have the same paths as on the host.
	Devices []string
	// Sockets, if set, is a small folder in memory where the VMM may listen. See Cell.Dial.
	Sockets string
}

// Any folder would do for the namespace's root, since only that sees the mount. The VMM's root is one further down, because
// Linux lets a process that is chrooted make no user namespace, and so gain no capability there.
const (
	outerRoot = claimsFolder
	innerRoot = "/jail"
)

// enter makes r the root of this thread, which has a mount namespace of its own.
func (r Root) enter(user int) error {
	defer unix.Umask(0o077)
	unix.Umask(0)
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	const rootFlags = unix.MS_NOSUID | unix.MS_NOEXEC
	for _, folder := range []string{outerRoot, outerRoot + innerRoot} {
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return err
		}
		if err := mount("jail", folder, "tmpfs", rootFlags, "mode=755,size=4k"); err != nil {
			return err
		}
	}
	if err := unix.Chdir(outerRoot + innerRoot); err != nil {
		return err
	}
	if err := r.mountSockets(user); err != nil {
		return err
	}
	for _, device := range r.Devices {
		if err := makeDevice(device, user); err != nil {
			return err
		}
	}
	for _, m := range r.Mounts {
		if err := m.bind(); err != nil {
			return err
		}
	}
	if err := mount("", ".", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|rootFlags, ""); err != nil {
		return err
	}
	return switchRoot()
}

func switchRoot() error {
	// This lays the old root over the new one, from where it can be taken off.
	if err := errors.Join(unix.Chdir(outerRoot), unix.PivotRoot(".", ".")); err != nil {
		return fmt.Errorf("pivot_root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chroot(innerRoot), unix.Chdir("/"))
}

func (r Root) mountSockets(user int) error {
	if r.Sockets == "" {
		return nil
	}
	if err := os.Mkdir(r.Sockets, 0o700); err != nil {
		return err
	}
	return mount("sockets", r.Sockets, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC,
		fmt.Sprintf("mode=700,uid=%d,gid=%[1]d,size=4k,nr_inodes=32", user))
}

func makeDevice(path string, user int) error {
	var host unix.Stat_t
	if err := unix.Stat(path, &host); err != nil {
		return &os.PathError{Op: "stat", Path: path, Err: err}
	}
	if err := makeNode("."+path, unix.S_IFCHR|0o660, host.Rdev); err != nil {
		return err
	}
	return os.Chown("."+path, 0, user)
}

func (m Mount) bind() error {
	target := filepath.Join(".", m.Target)
	if err := makeNode(target, unix.S_IFREG, 0); err != nil {
		return err
	}
	if err := mount(m.Source, target, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|unix.MS_NODEV|uintptr(m.Access), "")
}

func makeNode(path string, mode uint32, device uint64) error {
	err := unix.Mknod(path, mode, int(device))
	if errors.Is(err, unix.ENOENT) && os.MkdirAll(filepath.Dir(path), 0o755) == nil {
		err = unix.Mknod(path, mode, int(device))
	}
	if err != nil {
		return &os.PathError{Op: "mknod", Path: path, Err: err}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return &os.LinkError{Op: "mount", Old: source, New: target, Err: err}
	}
	return nil
}
