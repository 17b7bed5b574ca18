package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	// gatewayLink is the far end of the guest's network card, in the sandbox's namespace.
	gatewayLink = "gateway0"

	guestLink = "eth0"
	// mtu moves three times the data that 1500 does.
	mtu = 65520
)

// enterNewNetwork moves this thread to a new namespace with a veth pair. runsc takes over each link that has an address,
// and takes the address away, so a namespace serves only one start.
func enterNewNetwork() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	// A link-local address would have runsc take the gateway's end too.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	mac, _ := net.ParseMAC(wire.GuestMAC)
	card := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: gatewayLink}
	card.Name, card.MTU, card.HardwareAddr = guestLink, mtu, mac
	if err := netlink.LinkAdd(card); err != nil {
		return fmt.Errorf("make a veth pair, which needs the kernel's module veth: %w", err)
	}
	address, _ := netlink.ParseAddr(wire.GuestAddress)
	err := netlink.AddrAdd(card, address)
	for _, name := range []string{"lo", gatewayLink, guestLink} {
		err = errors.Join(err, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}))
	}
	return err
}

// OpenLink implements runtime.Machine. Of the sandbox's processes, only gVisor's kernel is in the namespace.
func (s *sandbox) OpenLink() (link runtime.Link, err error) {
	err = errors.New("gVisor has no process")
	for _, pid := range s.cell.Group.Processes() {
		if link, err = microvm.OpenLink(pid, gatewayLink, func() bool { return s.cell.Group.Has(pid) }); err == nil {
			break
		}
	}
	return link, s.explain(err)
}
