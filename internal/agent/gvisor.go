package agent

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// onGVisor is true if the kernel is gVisor's. That has no modules, no block devices and only version 1 of cgroups, and it
// takes its clock and its randomness from the host.
var onGVisor = os.Getenv(wire.EnvChannel) == wire.ChannelStdio

// openStdioPort returns the FIFOs that runsc was started with.
func openStdioPort() (io.ReadWriter, error) {
	// A goroutine that waits in the poller costs less to wake than a thread that waits in read.
	if err := errors.Join(unix.SetNonblock(0, true), unix.SetNonblock(1, true)); err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Writer
	}{os.NewFile(0, "channel"), os.NewFile(1, "channel")}, nil
}

// enterGVisorRoot is enterRoot, where runsc has mounted /image and /disk. It returns the disk's files, which no path then
// leads to.
func enterGVisorRoot() (upper *os.File, err error) {
	unix.Umask(0o022)
	if err := errors.Join(os.Mkdir("/disk/upper", 0o755), os.Mkdir("/disk/work", 0o755), keepImageFolder()); err != nil {
		return nil, err
	}
	if upper, err = os.Open("/disk/upper"); err != nil {
		return nil, err
	}
	if err := loadFiles(wire.SavedFilesPath, upper); err != nil {
		return nil, fmt.Errorf("read the saved files: %w", err)
	}
	if err := mountAll(
		mount{"overlay", "/sandbox", "overlay", unix.MS_NOATIME, "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work"},
		mount{"/dev", "/sandbox/dev", "", unix.MS_BIND, ""},
	); err != nil {
		return nil, err
	}
	if err := keepOfferedVolumes("/sandbox"); err != nil {
		return nil, err
	}
	// Below a chroot, no command could make a user namespace.
	const oldRoot = "/dev/.old"
	if err := errors.Join(
		os.Mkdir(oldRoot, 0o700), unix.PivotRoot("/sandbox", "/sandbox"+oldRoot), os.Chdir("/"),
		unix.Unmount(oldRoot, unix.MNT_DETACH), os.Remove(oldRoot),
	); err != nil {
		return nil, fmt.Errorf("switch root: %w", err)
	}
	memory, err := readMemory()
	if err != nil {
		return nil, err
	}
	// gVisor would allow it half of the host's memory, rather than of the guest's.
	return upper, furnishRoot(fmt.Sprintf(",size=%d", memory.totalBytes/2),
		mount{"cgroup", cgroupRoot, "tmpfs", inert, "mode=755"},
		mount{"cgroup", accountingRoot, "cgroup", inert, "cpuacct"},
		mount{"cgroup", pidsRoot, "cgroup", inert, "pids"},
	)
}

// saveFilesCall sends the disk's files, and then a reply that says whether those were all.
func (s *server) saveFilesCall(upper *os.File) handler {
	return func(c call) (*wire.Reply, error) {
		s.freezer.stopCommands()
		hostPresent, release := whileHostIsPresent(c.stream)
		defer release()
		err := saveFiles(hostPresent, frameWriter{c.stream}, upper)
		return done, errors.Join(err, wire.WriteFrame(c.stream, wire.Frame{Kind: wire.KindEnd}))
	}
}

// frameWriter sends what is written as data frames.
type frameWriter struct{ stream io.Writer }

func (f frameWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		part := p[n:min(len(p), n+wire.MaxDataBytes)]
		err = wire.WriteFrame(f.stream, wire.Frame{Kind: wire.KindData, Payload: part})
		n += len(part)
	}
	return n, err
}
