package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

// routing is never closed. On rare occasions gVisor's kernel polls a netlink socket that has just been closed, and panics with
// "connectionlessEndpoint.Readiness called with receiver=nil".
var routing = sync.OnceValues(func() (*netlink.Handle, error) { return netlink.NewHandle(unix.NETLINK_ROUTE) })

// applyNetwork leaves alone what the host has not changed, but for what runsc takes away at each restore.
func (i *identity) applyNetwork(s wire.Settings) error {
	changed := s.Address != i.applied.Address || s.Gateway != i.applied.Gateway || s.Address6 != i.applied.Address6
	maybeRestored := i.maybeRestored.Swap(false)
	if changed {
		if err := errors.Join(quietCard(), i.resolver.replace("nameserver "+s.Gateway+"\n")); err != nil {
			return err
		}
	} else if !onGVisor || !maybeRestored {
		return nil
	}
	card, err := raiseLink("eth0")
	if err != nil {
		return err
	}
	_ = connectCard(card, s.Address6, s.Gateway6, "::/0") // a user's own kernel may have no IPv6
	return connectCard(card, s.Address, s.Gateway, "0.0.0.0/0")
}

// quietCard is right because the host assigns every address: the guest need neither ask for routers nor check for duplicates.
func quietCard() error {
	for _, setting := range []string{"accept_ra", "accept_dad"} {
		err := os.WriteFile("/proc/sys/net/ipv6/conf/eth0/"+setting, []byte("0"), 0)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !onGVisor {
			return err
		}
	}
	return nil
}

func connectCard(card netlink.Link, cidr, gateway, everywhere string) error {
	kernel, err := routing()
	if err != nil {
		return err
	}
	address, err := netlink.ParseAddr(cidr)
	if err != nil {
		return err
	}
	if err := kernel.AddrReplace(card, address); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("set the address %s: %w", cidr, err)
	}
	destination, _ := netlink.ParseIPNet(everywhere)
	return kernel.RouteReplace(&netlink.Route{LinkIndex: card.Attrs().Index, Dst: destination, Gw: net.ParseIP(gateway)})
}

func raiseLink(name string) (netlink.Link, error) {
	kernel, err := routing()
	if err != nil {
		return nil, err
	}
	link, err := kernel.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", name, err)
	}
	return link, kernel.LinkSetUp(link)
}
