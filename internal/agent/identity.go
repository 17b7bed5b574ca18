package agent

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// identityDir holds the files that name the guest. They are in memory, and mounted over the image's own, which keeps
// them off the sandbox's disk and keeps disk writes out of a create.
const identityDir = "/dev/.hutch"

// identity makes one restored copy of a snapshot differ from the others.
type identity struct {
	random *os.File

	mu      sync.Mutex
	applied wire.Settings
}

func newIdentity() (*identity, error) {
	if err := errors.Join(os.Mkdir(identityDir, 0o755), os.MkdirAll("/etc", 0o755)); err != nil {
		return nil, err
	}
	for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
		if err := mountIdentityFile(name); err != nil {
			return nil, fmt.Errorf("provide /etc/%s: %w", name, err)
		}
	}
	if onGVisor {
		// gVisor draws one at the boot, which all copies of a snapshot would share.
		return &identity{}, errors.Join(writeIdentityFile("boot_id", ""),
			unix.Mount(identityDir+"/boot_id", "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND, ""))
	}
	if _, err := raiseLink("lo"); err != nil {
		return nil, err
	}
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	return &identity{random: random}, err
}

func mountIdentityFile(name string) error {
	target := filepath.Join("/etc", name)
	if info, err := os.Lstat(target); err != nil || !info.Mode().IsRegular() {
		if err := errors.Join(os.RemoveAll(target), os.WriteFile(target, nil, 0o644)); err != nil {
			return err
		}
	}
	if err := writeIdentityFile(name, ""); err != nil {
		return err
	}
	return unix.Mount(filepath.Join(identityDir, name), target, "", unix.MS_BIND, "")
}

// writeIdentityFile is on the path of every create. Under emulation, os.WriteFile's poller and its freeing of the old
// page take milliseconds.
func writeIdentityFile(name, content string) error {
	fd, err := unix.Open(identityDir+"/"+name, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, []byte(content))
	return errors.Join(err, unix.Ftruncate(fd, int64(len(content))), unix.Close(fd))
}

// apply sets the clock and the randomness each time. It leaves the rest alone unless the host changed it, so that what
// root edited in the guest survives a wake.
func (i *identity) apply(s wire.Settings) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := i.refresh(s); err != nil {
		return err
	}
	if s.Hostname != i.applied.Hostname {
		if err := setHostname(s.Hostname); err != nil {
			return fmt.Errorf("set the hostname: %w", err)
		}
	}
	if err := applyNetwork(s, i.applied); err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	i.applied = s
	return nil
}

func (i *identity) refresh(s wire.Settings) error {
	if onGVisor {
		return nil
	}
	now := unix.NsecToTimespec(s.UnixNano)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	if err := i.reseed(s.Entropy); err != nil {
		return fmt.Errorf("reseed the kernel: %w", err)
	}
	return nil
}

// reseed credits the host's entropy and has the generator use it now; left alone it would for up to a minute go on with
// the key that every copy of the snapshot shares.
func (i *identity) reseed(entropy []byte) error {
	poolInfo := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	poolInfo = binary.NativeEndian.AppendUint32(poolInfo, uint32(len(entropy)))
	poolInfo = append(poolInfo, entropy...)
	fd := i.random.Fd()
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&poolInfo[0])))
	if errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(int(fd), unix.RNDRESEEDCRNG, 0)
}

func setHostname(name string) error {
	if onGVisor {
		var id [16]byte
		_, _ = rand.Read(id[:]) // never fails
		if err := writeIdentityFile("boot_id", fmt.Sprintf("%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:])); err != nil {
			return err
		}
	}
	return errors.Join(
		unix.Sethostname([]byte(name)),
		writeIdentityFile("hostname", name+"\n"),
		writeIdentityFile("hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t"+name+"\n"),
	)
}
