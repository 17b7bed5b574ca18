package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	goruntime "runtime"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const ownNamespace = "/proc/thread-self/ns/net"

// namespace is a network namespace.
type namespace struct{ file *os.File }

func newNamespace(t *testing.T) (ns namespace) {
	t.Helper()
	check(t, elsewhere(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, ns.open))
	t.Cleanup(func() { _ = ns.file.Close() })
	return ns
}

// open takes the calling thread's.
func (ns *namespace) open() (err error) {
	ns.file, err = os.Open(ownNamespace)
	return err
}

// within runs a job whose sockets and processes are in the namespace.
func (ns namespace) within(job func() error) error {
	return elsewhere(ns.enter, job)
}

func (ns namespace) enter() error { return unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET) }

func (ns namespace) run(script string) error {
	return ns.within(func() error { _, err := shell(script); return err })
}

// elsewhere brings the thread back, since one that ended could be the main one, by which /proc knows the process.
func elsewhere(leave, job func() error) error {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	var home namespace
	if err := home.open(); err != nil {
		return err
	}
	defer home.file.Close()
	if err := leave(); err != nil {
		return err
	}
	defer func() {
		if err := home.enter(); err != nil {
			panic(err)
		}
	}()
	return job()
}

// lan is a bridge in the tests' own namespace. That has its first address, and the internet's far side is its router.
type lan struct {
	internet *internet
	number   int32
	ports    int
}

var lans atomic.Int32

func newLAN(t *testing.T) *lan {
	l := &lan{internet: connect(t), number: lans.Add(1), ports: 1}
	// Without an address of its own, a bridge takes that of one of its ports, and changes it when that one leaves.
	onHost(t, fmt.Sprintf("ip link add %s address 02:00:00:00:00:01 type bridge; ip address add %s/24 dev %[1]s; ip link set %[1]s up",
		l.bridge(), l.address(1)))
	t.Cleanup(func() { onHost(t, "ip link delete "+l.bridge()) })
	var far namespace
	check(t, l.internet.atFarSide(far.open))
	defer far.file.Close()
	l.plug(t, far)
	return l
}

func (l *lan) bridge() string       { return fmt.Sprint("lan", l.number) }
func (l *lan) address(n int) string { return fmt.Sprintf("10.77.%d.%d", l.number, n) }

// port is a namespace's place on a lan.
type port struct {
	namespace
	bridge, link, address string
}

func (l *lan) plug(t *testing.T, ns namespace) port {
	l.ports++
	p := port{ns, l.bridge(), fmt.Sprint(l.bridge(), "p", l.ports), l.address(l.ports)}
	onHost(t, fmt.Sprintf("ip link add %s master %s up type veth peer name %[1]s netns /proc/%[3]d/fd/%[4]d", p.link, p.bridge, os.Getpid(), ns.file.Fd()))
	t.Cleanup(func() { onHost(t, "ip link delete "+p.link) })
	check(t, ns.run(fmt.Sprintf("ip link set lo up; ip address add %s/24 dev %s; ip link set %[2]s up", p.address, p.link)))
	return p
}

// newPort has a namespace of its own, with the resolver that /etc/resolv.conf names.
func (l *lan) newPort(t *testing.T) port {
	p := l.plug(t, newNamespace(t))
	check(t, errors.Join(p.run("ip route add default via "+l.address(2)), p.within(func() error { return l.internet.serveDNS("127.0.0.53:53") })))
	return p
}

// partition drops all packets both ways, and tells neither side.
func (p port) partition(t *testing.T) { onHost(t, "ip link set "+p.link+" nomaster") }

func (p port) heal(t *testing.T) { onHost(t, "ip link set "+p.link+" master "+p.bridge) }

func (p port) receivedBytes(t *testing.T) int {
	link, err := netlink.LinkByName(p.link)
	check(t, err)
	return int(link.Attrs().Statistics.TxBytes)
}

// forward carries a listener's connections to those that dial makes, until the test ends.
func forward(t *testing.T, listener net.Listener, dial func() (net.Conn, error)) {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go func() {
				defer near.Close()
				far, err := dial()
				if err != nil {
					return
				}
				defer far.Close()
				go func() {
					_, _ = io.Copy(far, near)
					_ = far.(*net.TCPConn).CloseWrite() // the other direction finds that out
				}()
				_, _ = io.Copy(near, far)
			}()
		}
	}()
}
