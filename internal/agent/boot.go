package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	rootImageDevice = "/dev/vda"
	diskDevice      = "/dev/vdb"

	deviceWait = 20 * time.Second
	inert      = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

type mount struct {
	source, target, fsType string
	flags                  uintptr
	options                string
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.fsType, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

// startKernel loads the initramfs's modules, whose names sort in the order that they need.
func startKernel() error {
	unix.Umask(0o022)
	if err := mountAll(mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"}); err != nil {
		return err
	}
	modules, _ := filepath.Glob("/modules/*")
	for _, path := range modules {
		code, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// ENODEV comes from an optional helper for hardware that this machine lacks.
		if err := unix.InitModule(code, ""); err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	// Nothing else ever frees the initramfs.
	return os.RemoveAll("/modules")
}

// awaitDevice returns the first device that matches pattern. Drivers announce theirs a moment after they load.
func awaitDevice(pattern string) (string, error) {
	for deadline := time.Now().Add(deviceWait); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[0], nil
		}
	}
	return "", fmt.Errorf("no device %s after %s", pattern, deviceWait)
}

// enterRoot lays the sandbox's disk over the template's image, and makes the result the root.
func enterRoot() error {
	if _, err := awaitDevice(diskDevice); err != nil {
		return err
	}
	if err := mountAll(
		mount{rootImageDevice, "/image", "erofs", unix.MS_RDONLY, ""},
		// A sparse disk reads as zeros already; writing them would only make it take space.
		mount{diskDevice, "/disk", "ext4", unix.MS_NOATIME, "noinit_itable"},
	); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll("/disk/upper", 0o755), os.MkdirAll("/disk/work", 0o755), keepImageFolder()); err != nil {
		return err
	}
	// Without redirect_dir, renaming one of the image's folders fails with EXDEV.
	overlay := "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"
	if err := mountAll(
		mount{"overlay", "/sandbox", "overlay", unix.MS_NOATIME, overlay},
		mount{"/dev", "/sandbox/dev", "", unix.MS_MOVE, ""},
	); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir("/sandbox"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot(".")); err != nil {
		return fmt.Errorf("switch root: %w", err)
	}
	return furnishRoot("", mount{"cgroup", cgroupRoot, "cgroup2", inert, ""})
}

// furnishRoot adds what programs expect of a running Linux system.
func furnishRoot(shmOptions string, cgroupMounts ...mount) error {
	if err := mountAll(append([]mount{
		{"proc", "/proc", "proc", inert, ""},
		{"sys", "/sys", "sysfs", inert, ""},
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777" + shmOptions},
	}, cgroupMounts...)...); err != nil {
		return err
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if err := os.Mkdir("/tmp", 0o777); err == nil {
		err = os.Chmod("/tmp", 0o777|fs.ModeSticky)
		if err != nil {
			return err
		}
	}
	return syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20})
}
