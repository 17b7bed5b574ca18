package gateway

import (
	"net/netip"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/header/parse"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/hutch-sandbox/hutch/internal/egress"
)

const hopLimit = 64

// nudgeWaits come before each round of ResetStale. A guest that has just been resumed may drop the first.
var nudgeWaits = []time.Duration{0, 600 * time.Millisecond, 3 * time.Second}

// route is the two ends of a flow, as the guest has them. The JSON is a stored format.
type route struct {
	Guest       netip.AddrPort `json:"guest"`
	Destination netip.AddrPort `json:"destination"`
}

func routeOf(id stack.TransportEndpointID) route {
	return route{netip.AddrPortFrom(fromStack(id.RemoteAddress), id.RemotePort), netip.AddrPortFrom(fromStack(id.LocalAddress), id.LocalPort)}
}

// ResetStale ends the connections that the guest still has and the gateway does not, as after a crash, a suspension or a long
// pause. A guest that only waits to read would never find out. It accepts a reset only with the exact sequence number, which
// it gives away in answer to a SYN (RFC 5961); the stack then resets whatever it does not know.
func (g *Gateway) ResetStale() {
	stale := g.remembered.read()
	g.mu.Lock()
	c := g.card
	g.mu.Unlock()
	if c == nil || len(stale) == 0 {
		return
	}
	leave, open := c.enter()
	if !open {
		return
	}
	go func() {
		defer leave()
		for _, wait := range nudgeWaits {
			select {
			case <-c.ctx.Done():
				return
			case <-time.After(wait):
			}
			for _, r := range stale {
				if r.Guest.IsValid() && r.Destination.IsValid() && !g.carries(r) && c.started() {
					c.nudge(r)
				}
			}
		}
	}()
}

func (g *Gateway) carries(r route) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.flows, func(f *flow) bool { return f != nil && f.route == r })
}

func (c *card) nudge(r route) {
	c.send(r, header.TCPProtocolNumber, header.TCPMinimumSize, nil, func(head []byte, pseudo uint16) {
		segment := header.TCP(head)
		segment.Encode(&header.TCPFields{
			SrcPort: r.Destination.Port(), DstPort: r.Guest.Port(), DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn,
		})
		segment.SetChecksum(^segment.CalculateChecksum(pseudo))
	})
}

func (c *card) sendDatagram(r route, payload []byte) {
	c.send(r, header.UDPProtocolNumber, header.UDPMinimumSize, payload, func(head []byte, pseudo uint16) {
		datagram := header.UDP(head)
		datagram.Encode(&header.UDPFields{SrcPort: r.Destination.Port(), DstPort: r.Guest.Port(), Length: uint16(len(head) + len(payload))})
		sum := datagram.CalculateChecksum(checksum.Checksum(payload, pseudo))
		if sum != 0xffff { // or it would become 0, which means none
			sum = ^sum
		}
		datagram.SetChecksum(sum)
	})
}

// send gives the guest one packet from the route's destination. It may be lost, as any may.
func (c *card) send(r route, protocol tcpip.TransportProtocolNumber, headBytes int, payload []byte, encode func(head []byte, pseudo uint16)) {
	way, err := c.stack.FindRoute(nic, inStack(r.Destination.Addr()), inStack(r.Guest.Addr()), family(r.Guest.Addr()), false)
	if err != nil {
		return
	}
	defer way.Release()
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{
		ReserveHeaderBytes: int(way.MaxHeaderLength()) + headBytes, Payload: buffer.MakeWithData(payload),
	})
	defer packet.DecRef()
	packet.TransportProtocolNumber = protocol
	encode(packet.TransportHeader().Push(headBytes), way.PseudoHeaderChecksum(protocol, uint16(headBytes+len(payload))))
	_ = way.WritePacket(stack.NetworkHeaderParams{Protocol: protocol, TTL: hopLimit}, packet)
}

// reject tells the guest that nothing takes a packet that it sent.
func (c *card) reject(packet *stack.PacketBuffer, as4 stack.RejectIPv4WithICMPType, as6 stack.RejectIPv6WithICMPType) {
	switch protocol := c.stack.NetworkProtocolInstance(packet.NetworkProtocolNumber).(type) {
	case stack.RejectIPv4WithHandler:
		_ = protocol.SendRejectionError(packet, as4, true) // it may be lost
	case stack.RejectIPv6WithHandler:
		_ = protocol.SendRejectionError(packet, as6, true)
	}
}

// refusePing reports whether the frame was a ping beyond the gateway. The stack would ignore that, or answer it itself.
func (c *card) refusePing(frame []byte) bool {
	if len(frame) < header.EthernetMinimumSize+header.IPv4MinimumSize {
		return false
	}
	kind, body := header.Ethernet(frame).Type(), frame[header.EthernetMinimumSize:]
	var to netip.Addr
	if ip := header.IPv4(body); kind == header.IPv4ProtocolNumber && ip.TransportProtocol() == header.ICMPv4ProtocolNumber &&
		ip.IsValid(len(body)) && ip.FragmentOffset() == 0 && len(ip.Payload()) > 0 && ip.Payload()[0] == byte(header.ICMPv4Echo) {
		to = fromStack(ip.DestinationAddress())
	} else if ip := header.IPv6(body); kind == header.IPv6ProtocolNumber && ip.IsValid(len(body)) &&
		ip.TransportProtocol() == header.ICMPv6ProtocolNumber && len(ip.Payload()) > 0 && ip.Payload()[0] == byte(header.ICMPv6EchoRequest) {
		to = fromStack(ip.DestinationAddress())
	}
	if !to.IsValid() || to == gateway4 || to == gateway6 {
		return false
	}
	c.record(egress.Decision{Protocol: egress.ICMP, Address: to}.Deny(egress.Unsupported, "pings"))
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(body)})
	defer packet.DecRef()
	var parsed bool
	if packet.NICID = nic; to.Is4() {
		parsed = parse.IPv4(packet) && parse.ICMPv4(packet)
	} else if _, _, _, _, parsed = parse.IPv6(packet); parsed {
		parsed = parse.ICMPv6(packet)
	}
	if parsed {
		c.reject(packet, stack.RejectIPv4WithICMPAdminProhibited, stack.RejectIPv6WithICMPAdminProhibited)
	}
	return true
}
