package microvm

import (
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/jail"
)

const (
	kvmDevice = "/dev/kvm"
	tunDevice = "/dev/net/tun"

	kvmGetAPIVersion = 0xAE00
	kvmAPIVersion    = 12
)

// CheckKVM reports whether /dev/kvm answers. On some virtual hosts it does, and still cannot run a guest.
func CheckKVM() error {
	device, err := os.OpenFile(kvmDevice, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return errs.New(errs.Precondition, "there is no /dev/kvm: turn on virtualization in the firmware, "+
			"or nested virtualization for this VM, and load kvm_intel or kvm_amd")
	} else if err != nil {
		return errs.New(errs.Precondition, "cannot use KVM (%w): run as root, and in a container pass it /dev/kvm", err)
	}
	defer device.Close()
	if version, err := unix.IoctlRetInt(int(device.Fd()), kvmGetAPIVersion); err != nil || version != kvmAPIVersion {
		return errs.New(errs.Precondition, "/dev/kvm is not KVM's device: remove it, and load kvm_intel or kvm_amd")
	}
	return nil
}

// CheckTun reports whether a VMM can make the tap device behind a guest's network card.
func CheckTun() error {
	device, err := os.OpenFile(tunDevice, os.O_RDWR, 0)
	if err == nil {
		defer device.Close()
		_, err = unix.IoctlGetUint32(int(device.Fd()), unix.TUNGETFEATURES)
	}
	if err != nil {
		return errs.New(errs.Precondition,
			"cannot use /dev/net/tun (%w): run `modprobe tun`, and in a container pass it /dev/net/tun", err)
	}
	return nil
}

// CheckNamespaces reports whether a VMM can be given a network namespace, and set up devices in it.
func CheckNamespaces() error {
	if err := jail.OnOwnThread(enterNewNetwork); err != nil {
		return errs.New(errs.Precondition, "cannot make a network namespace (%w): "+
			"run as root, and give a container the capabilities SYS_ADMIN and NET_ADMIN", err)
	}
	return nil
}

func enterNewNetwork() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)           //nolint:errcheck // nothing was sent
	loopback, _ := unix.NewIfreq("lo") // fails only for a long name
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)
}

// CheckAgent reports whether the program at path can be a guest's first process, which has no libraries.
func CheckAgent(path string) error {
	program, err := elf.Open(path)
	if err != nil {
		return errs.New(errs.Precondition, "cannot read the guest agent (%w): keep hutch-agent beside hutch", err)
	}
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errs.New(errs.Precondition, "%s is not a static program: build it with `make build`", path)
	}
	return nil
}

// FindMkfs returns the program that formats machines' disks.
func FindMkfs() (string, error) {
	// A plain `su` leaves the sbin folders out of PATH.
	for _, name := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errs.New(errs.Precondition, "mkfs.ext4 is not on PATH: install the package e2fsprogs")
}
