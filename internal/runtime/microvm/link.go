package microvm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/jail"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

const (
	// linkBufferBytes and linkQueueFrames hold what many connections send while the other side is not scheduled.
	linkBufferBytes = 4 << 20
	linkQueueFrames = 4096
)

// OpenLink opens a device in a process's network namespace. stillOurs says that the PID has not come to mean another process.
func OpenLink(pid int, device string, stillOurs func() bool) (link runtime.Link, err error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return link, err
	}
	defer namespace.Close()
	if !stillOurs() {
		return link, os.ErrProcessDone
	}
	if err := jail.OnOwnThread(func() (err error) {
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			link, err = openDevice(device)
		}
		return err
	}); err != nil {
		return link, fmt.Errorf("open the sandbox's network card: %w", err)
	}
	return link, nil
}

func openDevice(name string) (runtime.Link, error) {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return runtime.Link{}, err
	}
	// With no address of either kind on the device, the host's kernel takes none of the guest's packets for its own.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", []byte("1"), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return runtime.Link{}, err
	}
	if err := errors.Join(netlink.LinkSetTxQLen(device, linkQueueFrames), netlink.LinkSetUp(device)); err != nil {
		return runtime.Link{}, err
	}
	// With no protocol yet: to bind a socket that has one, Linux waits for milliseconds.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return runtime.Link{}, fmt.Errorf("make a packet socket, which needs the capability NET_RAW: %w", err)
	}
	// Within a user namespace they cannot be forced, and the usual sizes only drop more.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, linkBufferBytes)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, linkBufferBytes)
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: device.Attrs().Index}),
	); err != nil {
		return runtime.Link{}, errors.Join(err, unix.Close(fd))
	}
	return runtime.Link{Socket: os.NewFile(uintptr(fd), name), MTU: device.Attrs().MTU}, nil
}
