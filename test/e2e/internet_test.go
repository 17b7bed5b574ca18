package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/testhost"
)

const envIsolated = "E2E_ISOLATED"

// isolate runs this program again in network and mount namespaces of its own, where no packet can leave the machine.
func isolate() (code int) {
	goruntime.LockOSThread() // for Pdeathsig
	self := exec.Command("/proc/self/exe", os.Args[1:]...)
	self.Env, self.Stdout, self.Stderr = append(os.Environ(), envIsolated+"=1"), os.Stdout, os.Stderr
	self.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	if err := self.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// shell runs in the namespace of the calling thread.
func shell(script string) (string, error) {
	output, err := exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", script, err, output)
	}
	return string(output), err
}

// The far side has all of 203.0.113.0/24 and 2001:db8:1::/64. It is at the end of two links, of which one plays a VPN.
const (
	nearAddress = "198.51.100.1"

	nearSetup = `ip link add uplink type veth peer name uplink netns $FAR; ip link add vpn mtu 1280 type veth peer name vpn mtu 1280 netns $FAR
		for link in uplink vpn; do ip link set $link addrgenmode none up; ip address add fe80::1/64 dev $link nodad; done
		ip address add 198.51.100.1/30 dev uplink; ip address add 2001:db8:a::1/64 dev uplink nodad
		ip address add 198.51.100.5/30 dev vpn; ip address add 2001:db8:b::1/64 dev vpn nodad
		ip route add default via 198.51.100.2; ip -6 route add default via 2001:db8:a::2
		ip route add unreachable 192.0.2.0/24; ip -6 route add unreachable 2001:db8::/64`
	farSetup = `for link in lo uplink vpn; do ip link set $link addrgenmode none up; ip address add fe80::2/64 dev $link nodad; done
		ip address add 198.51.100.2/30 dev uplink; ip address add 2001:db8:a::2/64 dev uplink nodad
		ip address add 198.51.100.6/30 dev vpn; ip address add 2001:db8:b::2/64 dev vpn nodad
		ip address add 192.0.0.1/32 dev lo; ip address add 2001:db8:1::10/128 dev lo nodad
		ip route add local 203.0.113.0/24 dev lo; ip route add unreachable default`

	// As wg-quick does it. The VPN's resolver also has the address that guests know their gateway by.
	vpnUp = `echo 1 >/proc/sys/net/ipv4/conf/all/src_valid_mark; echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter
		ip route add default via 198.51.100.6 table 51820; ip -6 route add default via 2001:db8:b::2 table 51820
		for family in -4 -6; do ip $family rule add not fwmark 51820 table 51820; ip $family rule add table main suppress_prefixlength 0; done
		ip route add 192.0.0.0/24 via 198.51.100.6; echo nameserver 192.0.0.1 >/etc/resolv.conf`
	vpnDown = `echo 0 >/proc/sys/net/ipv4/conf/all/src_valid_mark; echo 0 >/proc/sys/net/ipv4/conf/all/rp_filter
		for family in -4 -6; do ip $family rule del table 51820; ip $family rule del table main suppress_prefixlength 0; ip $family route flush table 51820; done
		ip route del 192.0.0.0/24; echo nameserver 127.0.0.53 >/etc/resolv.conf`

	describeNetwork = `ip -o link; ip -o address; for family in -4 -6; do ip $family route show table all; ip $family rule; done
		grep -r . /proc/sys/net/ipv4/conf /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding`
)

// internet is all that the tests' namespace can reach: another namespace, with servers and no route out.
type internet struct {
	dir       string
	authority *secret.Authority
	far       chan func()

	mu       sync.Mutex
	zone     map[string]string
	asked    []string
	requests []webRequest
	tunnels  []string
}

var theInternet struct {
	once sync.Once
	*internet
	err error
}

// connect returns it with nothing on record. It is made at the first call.
func connect(t testing.TB) *internet {
	t.Helper()
	testhost.Require(t)
	theInternet.once.Do(func() { theInternet.internet, theInternet.err = newInternet() })
	check(t, theInternet.err)
	n := theInternet.internet
	n.locked(func() { n.zone, n.asked, n.requests, n.tunnels = firstZone(), nil, nil, nil })
	return n
}

func newInternet() (n *internet, err error) {
	if os.Getenv(envIsolated) == "" {
		return nil, errors.New("the tests are not in a namespace of their own")
	}
	n = &internet{far: make(chan func())}
	if n.dir, err = os.MkdirTemp("", "internet"); err != nil {
		return nil, err
	}
	n.authority = secret.NewAuthority(filepath.Join(n.dir, "authority"))
	go func() {
		goruntime.LockOSThread() // for good
		for job := range n.far {
			job()
		}
	}()
	var thread int
	if err := n.atFarSide(func() error { thread = unix.Gettid(); return unix.Unshare(unix.CLONE_NEWNET) }); err != nil {
		return nil, err
	}
	certificate, err := n.authority.PEM()
	if err := errors.Join(err, os.WriteFile(n.caFile(), []byte(certificate), 0o644)); err != nil {
		return nil, err
	}
	if _, err := shell(fmt.Sprintf("FAR=%d; cd %s; echo nameserver 127.0.0.53 >resolv.conf; mount --bind resolv.conf /etc/resolv.conf; %s",
		thread, n.dir, nearSetup)); err != nil {
		return nil, err
	}
	return n, errors.Join(n.serveDNS("127.0.0.53:53"), n.atFarSide(func() error {
		if _, err := shell(farSetup); err != nil {
			return err
		}
		return errors.Join(n.serveDNS("192.0.0.1:53"), n.serveWeb(), n.serveOthers())
	}))
}

func (n *internet) caFile() string { return filepath.Join(n.dir, "ca.pem") }

func (n *internet) atFarSide(job func() error) error {
	done := make(chan error)
	n.far <- func() { done <- job() }
	return <-done
}

func (n *internet) locked(job func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	job()
}

// accept serves a port until the tests end.
func accept(address string, serve func(*net.TCPConn)) error {
	listener, err := net.Listen("tcp", address)
	go func() {
		for listener != nil {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn.(*net.TCPConn))
			}()
		}
	}()
	return err
}

func onHost(t testing.TB, script string) string {
	t.Helper()
	output, err := shell(script)
	check(t, err)
	return output
}

func useVPN(t testing.TB) {
	onHost(t, vpnUp)
	t.Cleanup(func() { onHost(t, vpnDown) })
}

// host starts a server that trusts the internet's authority, and has more of the operator's settings.
func (n *internet) host(t testing.TB, settings string, args ...string) *host {
	t.Helper()
	data := testhost.Data(t)
	check(t, os.WriteFile(configOf(data), fmt.Appendf(nil, "[network]\nca_file = %q\n%s", n.caFile(), settings), 0o600))
	return ownHost(t, data, args...)
}

// cli returns what a command that has to succeed prints.
func (h *host) cli(t testing.TB, args ...string) string {
	t.Helper()
	got := hutch(t, h.data, args...)
	if got.code != 0 {
		t.Fatalf("hutch %s: %+v", args, got)
	}
	return strings.TrimSpace(got.stdout)
}

// guest creates a sandbox with the CLI's flags. It has the internet's authority in /tmp/ca.pem, and does not trust that.
func (n *internet) guest(t testing.TB, h *host, runtimeName, flags string) sandbox {
	t.Helper()
	s := sandbox{h, h.cli(t, append([]string{"create", "--runtime", runtimeName}, strings.Fields(flags)...)...)}
	h.cli(t, "cp", n.caFile(), s.id+":/tmp/ca.pem")
	return s
}

func (s sandbox) update(t testing.TB, flags string) {
	t.Helper()
	s.cli(t, append([]string{"update", s.id}, strings.Fields(flags)...)...)
}
