package gateway

import (
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

var remote4, remote6 = netip.MustParseAddr("203.0.113.7"), netip.MustParseAddr("2001:db8::1")

// plugIn returns the guest's end of a card.
func plugIn(t *testing.T, g *Gateway) *os.File {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	guest := os.NewFile(uintptr(ends[0]), "guest")
	check(t, guest.SetDeadline(time.Now().Add(10*time.Second)))
	check(t, g.Attach(os.NewFile(uintptr(ends[1]), "gateway"), 1500))
	t.Cleanup(func() {
		g.Detach()
		check(t, guest.Close())
	})
	return guest
}

func frameTo(to netip.Addr, protocol tcpip.TransportProtocolNumber, payload []byte) []byte {
	link := make(header.Ethernet, header.EthernetMinimumSize)
	link.Encode(&header.EthernetFields{SrcAddr: guestMAC, DstAddr: gatewayMAC, Type: family(to)})
	if to.Is6() {
		ip := make(header.IPv6, header.IPv6MinimumSize)
		ip.Encode(&header.IPv6Fields{
			PayloadLength: uint16(len(payload)), TransportProtocol: protocol, HopLimit: 255, SrcAddr: inStack(guest6), DstAddr: inStack(to),
		})
		return slices.Concat([]byte(link), ip, payload)
	}
	ip := make(header.IPv4, header.IPv4MinimumSize)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip) + len(payload)), Protocol: uint8(protocol), TTL: 255, SrcAddr: inStack(guest4), DstAddr: inStack(to),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return slices.Concat([]byte(link), ip, payload)
}

func synTo(to netip.Addr, port uint16) []byte {
	segment := make(header.TCP, header.TCPMinimumSize)
	segment.Encode(&header.TCPFields{SrcPort: 40000, DstPort: port, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn, WindowSize: 1000})
	return frameTo(to, header.TCPProtocolNumber, segment)
}

func datagramTo(to netip.Addr, port uint16, payload []byte) []byte {
	head := make(header.UDP, header.UDPMinimumSize)
	head.Encode(&header.UDPFields{SrcPort: 40000, DstPort: port, Length: uint16(len(head) + len(payload)), Checksum: 1})
	return frameTo(to, header.UDPProtocolNumber, append(head, payload...))
}

func pingTo(to netip.Addr) []byte {
	if to.Is6() {
		return frameTo(to, header.ICMPv6ProtocolNumber, []byte{byte(header.ICMPv6EchoRequest), 0, 0x7f, 0xff, 0, 0, 0, 0})
	}
	return frameTo(to, header.ICMPv4ProtocolNumber, []byte{byte(header.ICMPv4Echo), 0, 0xf7, 0xff, 0, 0, 0, 0})
}

func sendFrame(t *testing.T, guest *os.File, frame []byte) {
	t.Helper()
	_, err := guest.Write(append(make([]byte, offloadBytes), frame...))
	check(t, err)
}

func nextPacket(t *testing.T, guest *os.File) header.Network {
	t.Helper()
	frame := make([]byte, maxFrameBytes)
	n, err := guest.Read(frame)
	check(t, err)
	packet := frame[offloadBytes+header.EthernetMinimumSize : n]
	if header.IPVersion(packet) == header.IPv6Version {
		return header.IPv6(packet)
	}
	return header.IPv4(packet)
}

func isReset(p header.Network) bool {
	return p.TransportProtocol() == header.TCPProtocolNumber && header.TCP(p.Payload()).Flags().Contains(header.TCPFlagRst)
}

func isUnreachable(p header.Network) bool {
	return p.TransportProtocol() == header.ICMPv4ProtocolNumber && p.Payload()[0] == byte(header.ICMPv4DstUnreachable) ||
		p.TransportProtocol() == header.ICMPv6ProtocolNumber && p.Payload()[0] == byte(header.ICMPv6DstUnreachable)
}

func isNoSuchName(p header.Network) bool {
	var reply dns.Msg
	return p.TransportProtocol() == header.UDPProtocolNumber && reply.Unpack(header.UDP(p.Payload()).Payload()) == nil && reply.Rcode == dns.RcodeNameError
}

type deniedFrame struct {
	frame     []byte
	isRefusal func(header.Network) bool
	protocol  egress.Protocol
}

func deniedFrames(t testing.TB) (frames []deniedFrame) {
	lookup := query(t, "a.example.", dns.TypeA)
	for _, to := range [][2]netip.Addr{{remote4, gateway4}, {remote6, gateway6}} {
		frames = append(frames,
			deniedFrame{synTo(to[0], 443), isReset, egress.TCP},
			deniedFrame{datagramTo(to[0], 123, []byte("a")), isUnreachable, egress.UDP},
			deniedFrame{datagramTo(to[0], dnsPort, lookup), isUnreachable, egress.UDP},
			deniedFrame{datagramTo(to[1], dnsPort, lookup), isNoSuchName, egress.DNS},
			deniedFrame{pingTo(to[0]), isUnreachable, egress.ICMP},
		)
	}
	return frames
}

func TestEachDenialIsRecordedAndThenAnswered(t *testing.T) {
	for i, c := range deniedFrames(t) {
		g := denyingAll(t, t.TempDir())
		guest := plugIn(t, g)
		sendFrame(t, guest, c.frame)
		reply, events := nextPacket(t, guest), g.Events()
		if !c.isRefusal(reply) || len(events) != 1 || events[0].Outcome != egress.Denied || events[0].Protocol != c.protocol {
			t.Errorf("%d: got %x and %+v", i, reply, events)
		}
	}
}

func TestFramesCutShortLeaveTheCardWorking(t *testing.T) {
	g := denyingAll(t, t.TempDir())
	guest := plugIn(t, g)
	for _, c := range deniedFrames(t) {
		for length := range c.frame {
			sendFrame(t, guest, c.frame[:length])
		}
	}
	sendFrame(t, guest, synTo(remote4, 443))
	if reply := nextPacket(t, guest); !isReset(reply) || len(g.Events()) != 1 {
		t.Errorf("got %x and %+v", reply, g.Events())
	}
}

func TestAHalfOpenConnectionIsLetGoAndItsGuestNudgedAfterARestart(t *testing.T) {
	dir := t.TempDir()
	g := denyingAll(t, dir)
	guest := plugIn(t, g)
	sendFrame(t, guest, synTo(gateway4, dnsPort))
	if reply := nextPacket(t, guest); isReset(reply) || g.Stats().ActiveTCP != 1 {
		t.Fatalf("got %x and %+v", reply, g.Stats())
	}
	g.Detach()
	if stats := g.Stats(); stats.Attached || stats.ActiveTCP != 0 || g.host.flows.Load() != 0 {
		t.Errorf("got %+v", stats)
	}
	nudge := header.TCP(nextPacket(t, plugIn(t, denyingAll(t, dir))).Payload())
	if nudge.Flags() != header.TCPFlagSyn || nudge.SourcePort() != dnsPort || nudge.DestinationPort() != 40000 {
		t.Errorf("got %x", nudge)
	}
}

// withChecksum lets a changed IPv4 header get past the stack's first test.
func withChecksum(frame []byte) []byte {
	frame = slices.Clone(frame)
	if ip := header.IPv4(frame[min(len(frame), header.EthernetMinimumSize):]); ip.IsValid(len(ip)) {
		ip.SetChecksum(0)
		ip.SetChecksum(^ip.CalculateChecksum())
	}
	return frame
}

func FuzzDeliver(f *testing.F) {
	for _, c := range deniedFrames(f) {
		f.Add(c.frame, c.frame)
	}
	f.Add(synTo(gateway4, dnsPort), synTo(gateway6, dnsPort))
	f.Add(pingTo(gateway4), pingTo(gateway6))
	f.Add(frameTo(remote4, header.ICMPv4ProtocolNumber, []byte{8}), frameTo(remote6, header.ICMPv6ProtocolNumber, []byte{128}))
	f.Add(frameTo(remote6, header.IPv6FragmentHeader, []byte{17, 0, 0, 1, 0, 0, 0, 1, 0, 1, 0, 53, 0, 9, 0, 1}),
		frameTo(remote6, header.IPv6FragmentHeader, []byte{17, 0, 0, 8, 0, 0, 0, 1, 0}))
	f.Add(slices.Concat([]byte(gatewayMAC+guestMAC+"\x08\x06\x00\x01\x08\x00\x06\x04\x00\x01"+guestMAC), guest4.AsSlice(), make([]byte, 6), gateway4.AsSlice()), []byte{0})
	absent := f.TempDir() + "/absent"
	f.Fuzz(func(t *testing.T, first, second []byte) {
		g := denyingAll(t, absent)
		plugIn(t, g)
		g.card.deliver(withChecksum(first))
		g.card.deliver(withChecksum(second))
		g.Detach()
		if stats := g.Stats(); stats.ForwardedBytes+stats.ActiveTCP+stats.ActiveUDP > 0 ||
			slices.ContainsFunc(g.Events(), func(e Event) bool { return e.Outcome != egress.Denied }) {
			t.Errorf("got %+v and %+v", stats, g.Events())
		}
	})
}
