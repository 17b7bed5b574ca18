package agent

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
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
	// bootID is only on gVisor.
	hostname, hosts, resolver, bootID identityFile

	// maybeRestored says that the host has begun a session since the last apply, as it does after every restore.
	maybeRestored atomic.Bool

	mu      sync.Mutex
	applied wire.Settings
}

func newIdentity() (i *identity, err error) {
	if err := errors.Join(os.Mkdir(identityDir, 0o755), os.MkdirAll("/etc", 0o755)); err != nil {
		return nil, err
	}
	i = &identity{}
	for path, file := range map[string]*identityFile{"/etc/hostname": &i.hostname, "/etc/hosts": &i.hosts, "/etc/resolv.conf": &i.resolver} {
		if err = ensureRegular(path); err == nil {
			*file, err = mountIdentityFile(path)
		}
		if err != nil {
			return nil, fmt.Errorf("provide %s: %w", path, err)
		}
	}
	if onGVisor {
		// gVisor draws one at the boot, which all copies of a snapshot would share.
		i.bootID, err = mountIdentityFile("/proc/sys/kernel/random/boot_id")
		return i, err
	}
	if _, err := raiseLink("lo"); err != nil {
		return nil, err
	}
	i.random, err = os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	return i, err
}

func ensureRegular(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
		return nil
	}
	return errors.Join(os.RemoveAll(path), os.WriteFile(path, nil, 0o644))
}

// identityFile is a descriptor that stays open, since every create writes to it.
type identityFile int

func mountIdentityFile(target string) (identityFile, error) {
	source := filepath.Join(identityDir, filepath.Base(target))
	fd, err := unix.Open(source, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return 0, err
	}
	return identityFile(fd), unix.Mount(source, target, "", unix.MS_BIND, "")
}

// replace truncates only if it must, which under emulation takes milliseconds.
func (f identityFile) replace(content string) error {
	if _, err := unix.Pwrite(int(f), []byte(content), 0); err != nil {
		return err
	}
	if size, err := unix.Seek(int(f), 0, io.SeekEnd); err != nil || size == int64(len(content)) {
		return err
	}
	return unix.Ftruncate(int(f), int64(len(content)))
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
		if err := i.setHostname(s.Hostname); err != nil {
			return fmt.Errorf("set the hostname: %w", err)
		}
	}
	if err := i.applyNetwork(s); err != nil {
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

func (i *identity) setHostname(name string) error {
	if onGVisor {
		var id [16]byte
		_, _ = rand.Read(id[:]) // never fails
		if err := i.bootID.replace(fmt.Sprintf("%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:])); err != nil {
			return err
		}
	}
	return errors.Join(
		unix.Sethostname([]byte(name)),
		i.hostname.replace(name+"\n"),
		i.hosts.replace("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t"+name+"\n"),
	)
}
