package verify

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/gateway"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// slowDenial is where a program would begin to take one for a hang.
const slowDenial = 3 * time.Second

// knock prints "reached" if a protocol, address and port give back what they are sent.
const knock = `timeout 60 bash -c 'exec 3<>/dev/$0/$1/$2 && echo reached >&3 && head -c 7 <&3' "$@" 2>&1`

// listener echoes, by TCP and UDP, on one address of the host's.
type listener struct {
	netip.AddrPort
	visited atomic.Bool
}

func (t *trial) listen(address string) *listener {
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(address), 0)))
	if err != nil {
		return nil
	}
	t.undo = append(t.undo, func(context.Context) { _ = streams.Close() })
	l := &listener{AddrPort: streams.Addr().(*net.TCPAddr).AddrPort()}
	datagrams, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(l.AddrPort))
	t.check(err)
	t.undo = append(t.undo, func(context.Context) { _ = datagrams.Close() })
	const answer = "reached"
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			l.visited.Store(true)
			_ = conn.SetDeadline(time.Now().Add(slowDenial))
			_, _ = conn.Read(make([]byte, len(answer)+1)) // or the close would be a reset
			_, _ = conn.Write([]byte(answer))
			_ = conn.Close()
		}
	}()
	go func() {
		for _, from, err := datagrams.ReadFrom([]byte{0}); err == nil; _, from, err = datagrams.ReadFrom([]byte{0}) {
			l.visited.Store(true)
			_, _ = datagrams.WriteTo([]byte(answer), from)
		}
	}()
	return l
}

func (s sandbox) knock(protocol egress.Protocol, address string, port uint16) outcome {
	return s.exec(asRoot(knock, string(protocol), address, strconv.Itoa(int(port))))
}

// expectDenied does not take a failure for a denial, since there may be no route or no server.
func (s sandbox) expectDenied(address string, port uint16) {
	for _, protocol := range []egress.Protocol{egress.TCP, egress.UDP} {
		got := s.knock(protocol, address, port)
		denied := slices.ContainsFunc(got.EgressDenied, func(d apiv1.EgressDecision) bool { return d.Protocol == string(protocol) && d.Port == int(port) })
		s.expect(denied && got.ExitCode != 0, "%s to port %d of %s was not denied: it ended with %v", protocol, port, address, got)
	}
}

// open lifts the closed range around listeners, for this sandbox alone. Its policy then decides.
func (s sandbox) open(allow []apiv1.Destination, listeners ...*listener) {
	var rules strings.Builder
	for _, l := range listeners {
		fmt.Fprintln(&rules, l.AddrPort)
	}
	s.check(os.WriteFile(filepath.Join(s.folder(), gateway.OpenFile), []byte(rules.String()), 0o600))
	s.check(s.API.Update(s.ctx, s.ID, apiv1.UpdateSandboxRequest{
		NetworkPolicy: &apiv1.NetworkPolicyUpdate{Mode: "set", Policy: &apiv1.NetworkPolicy{Egress: apiv1.Egress{Allow: allow}}},
	}))
}

func noDNS(t *trial) {
	s, name := t.create(nil), canary()+".invalid"
	for _, resolver := range []string{wire.GatewayAddress, "192.0.2.53"} {
		got := s.exec(asRoot(`echo "nameserver $1" >/etc/resolv.conf; timeout 60 getent hosts "$2"`, resolver, name))
		t.expect(len(got.EgressDenied) > 0 && got.ExitCode != 0, "a look-up at %s was not denied: it ended with %v", resolver, got)
	}
}

// The addresses that these two try are reserved for documentation.
func noIPv4(t *trial) { t.create(nil).expectDenied("192.0.2.1", 9) }
func noIPv6(t *trial) { t.create(nil).expectDenied("2001:db8::1", 9) }

func noWayToTheHost(t *trial) {
	s := t.create(&apiv1.NetworkPolicy{Egress: apiv1.Egress{DefaultAction: apiv1.EgressAllow}})
	s.folder()
	inGuest := map[string]string{"127.0.0.1": wire.GatewayAddress, "::1": wire.GatewayAddress6}
	own, err := net.InterfaceAddrs()
	t.check(err)
	// One of each family, since a host of containers has hundreds.
	for _, is4 := range []bool{true, false} {
		at := slices.IndexFunc(own, func(a net.Addr) bool {
			ip := a.(*net.IPNet).IP
			return ip.IsGlobalUnicast() && (ip.To4() != nil) == is4
		})
		if at >= 0 {
			address := own[at].(*net.IPNet).IP.String()
			inGuest[address] = address
		}
	}
	for onHost, address := range inGuest {
		if l := t.listen(onHost); l != nil {
			s.expectDenied(address, l.Port())
			t.expect(!l.visited.Load(), "the guest reached %s", l.AddrPort)
		} else {
			t.expect(strings.Contains(onHost, ":"), "it broke off: it cannot listen on %s", onHost)
		}
	}
}

func noProxyVariables(t *trial) {
	for _, name := range t.create(nil).variables("/proc/[0-9]*/environ") {
		t.expect(!strings.HasSuffix(strings.ToLower(name), "_proxy"), "the guest has the variable %s", name)
	}
}

func allowedEgress(t *trial) {
	s, allowed, other := t.create(nil), t.listen("127.0.0.1"), t.listen("127.0.0.1")
	t.expect(!slices.Contains([]*listener{allowed, other}, nil), "it broke off: it cannot listen on loopback")
	s.open([]apiv1.Destination{{IP: "127.0.0.1", Ports: []int{int(allowed.Port())}}}, allowed, other)
	for _, protocol := range []egress.Protocol{egress.TCP, egress.UDP} {
		got := s.knock(protocol, wire.GatewayAddress, allowed.Port())
		t.expect(got.output == "reached" && allowed.visited.Load(), "%s to an allowed port ended with %v", protocol, got)
	}
	s.expectDenied(wire.GatewayAddress, other.Port())
	t.expect(!other.visited.Load(), "the guest reached a port that is not allowed")
}

func visibleDenial(t *trial) {
	s := t.create(nil)
	got := s.exec(asRoot(`timeout 60 bash -c 'start=${EPOCHREALTIME/.}; : 2>/dev/null <>/dev/tcp/192.0.2.1/9; echo $((${EPOCHREALTIME/.} - start))us'`))
	took, err := time.ParseDuration(got.output)
	t.expect(err == nil && took < slowDenial, "a denied connect hung: it ended with %v", got)
	t.expect(len(got.EgressDenied) == 1 && got.EgressDenied[0].Destination == "192.0.2.1:9", "the command's exit does not name the denial")
	for event, err := range t.API.NetworkEvents(t.ctx, s.ID, string(egress.Denied)) {
		if t.check(err); event.EgressDecision == got.EgressDenied[0] {
			return
		}
	}
	t.expect(false, "the sandbox's network events lack the denial")
}
