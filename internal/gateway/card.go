package gateway

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	nic = 1
	// windowBytes is what a connection may hold in each direction. The guest is so near that more gains nothing.
	windowBytes = 256 << 10
	// icmpPerSecond is high, since a UDP denial that is not sent looks like a hang.
	icmpPerSecond = 10_000
)

var (
	guest4, guest6 = netip.MustParsePrefix(wire.GuestAddress).Addr(), netip.MustParsePrefix(wire.GuestAddress6).Addr()

	guestMAC, _   = tcpip.ParseMACAddress(wire.GuestMAC)
	gatewayMAC, _ = tcpip.ParseMACAddress(wire.GatewayMAC)
)

// card serves one run of a machine.
type card struct {
	*Gateway
	file   *os.File
	socket syscall.RawConn
	mtu    int

	ctx   context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup
	// enterMu orders a task that the stack starts against the wait for all of them.
	enterMu sync.Mutex

	// The stack is made at the first packet, since most sandboxes never send one.
	starting sync.Once
	stack    *stack.Stack
	link     *link

	datagrams sync.Map // from a route to its *datagramFlow
}

// Attach serves a machine's packet socket, whose frames each follow a virtio_net_hdr. It first detaches any earlier one.
// The gateway closes the socket.
func (g *Gateway) Attach(socket *os.File, mtu int) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	g.Detach()
	c := &card{Gateway: g, file: socket, socket: raw, mtu: mtu}
	c.ctx, c.end = context.WithCancel(context.Background())
	g.mu.Lock()
	g.card = c
	g.mu.Unlock()
	c.tasks.Go(func() { readFrames(raw, c.deliver) })
	g.ResetStale()
	return nil
}

// Detach resets every connection, and returns once the gateway no longer writes to the sandbox's folder.
func (g *Gateway) Detach() {
	g.mu.Lock()
	c := g.card
	g.card = nil
	g.mu.Unlock()
	if c == nil {
		return
	}
	c.enterMu.Lock()
	c.end()
	c.enterMu.Unlock()
	_ = c.file.SetReadDeadline(time.Now()) // it is open
	c.starting.Do(func() {})
	ended := make(chan struct{})
	go func() {
		c.tasks.Wait()
		close(ended)
	}()
	// More than once, since a handshake that begins meanwhile would wait minutes for its guest.
	for waiting := c.stack != nil; waiting; {
		c.abortEndpoints()
		select {
		case <-ended:
			c.stack.Destroy()
			waiting = false
		case <-time.After(10 * time.Millisecond):
		}
	}
	<-ended
	// Linux takes tens of milliseconds to close a packet socket, and nothing depends on that.
	go c.file.Close() //nolint:errcheck // nothing was written that could be lost
}

// Reset ends every connection, and returns once the guest has been sent word of each.
func (g *Gateway) Reset() {
	g.mu.Lock()
	c, busy := g.card, false
	for _, f := range g.flows {
		if f != nil {
			f.cut()
			busy = true
		}
	}
	g.mu.Unlock()
	if busy && c != nil && c.started() {
		c.abortEndpoints()
	}
}

func (c *card) abortEndpoints() {
	for _, endpoint := range c.stack.RegisteredEndpoints() {
		endpoint.Abort()
	}
}

// enter is c.tasks.Go, for a goroutine that the card did not start.
func (c *card) enter() (leave func(), open bool) {
	c.enterMu.Lock()
	defer c.enterMu.Unlock()
	if c.ctx.Err() != nil {
		return nil, false
	}
	c.tasks.Add(1)
	return c.tasks.Done, true
}

// started is false only after Detach.
func (c *card) started() bool {
	c.starting.Do(c.startStack)
	return c.stack != nil
}

func (c *card) deliver(frame []byte) {
	c.counters.sent.Add(uint64(len(frame)))
	if c.started() && !c.refusePing(frame) {
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
		defer packet.DecRef()
		c.link.InjectInbound(0, packet)
	}
}

func (c *card) startStack() {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	for _, option := range []tcpip.SettableTransportProtocolOption{
		&tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: windowBytes, Max: windowBytes},
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: windowBytes, Max: windowBytes},
		new(tcpip.TCPSACKEnabled(true)),
		// RACK takes a guest that is briefly not scheduled for loss (https://github.com/tailscale/tailscale/issues/9707).
		new(tcpip.TCPRecovery(0)),
		// Nothing is reordered on this link, and an endpoint that waits would be outside the limit on connections.
		new(tcpip.TCPTimeWaitTimeoutOption(0)), new(tcpip.TCPLingerTimeoutOption(time.Second)),
	} {
		must(s.SetTransportProtocolOption(tcp.ProtocolNumber, option))
	}
	s.SetICMPLimit(icmpPerSecond)
	s.SetICMPBurst(icmpPerSecond)
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s, windowBytes, maxHostFlows, c.serveTCP).HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, c.serveUDP)
	c.stack, c.link = s, newLink(c.socket, c.mtu, gatewayMAC, &c.counters.received)
	must(s.CreateNIC(nic, ethernet.New(c.link)))
	// These two let the stack be every address that the guest asks for.
	must(s.SetPromiscuousMode(nic, true))
	must(s.SetSpoofing(nic, true))
	for own, guest := range map[netip.Addr]netip.Addr{gateway4: guest4, gateway6: guest6} {
		address := tcpip.ProtocolAddress{Protocol: family(own), AddressWithPrefix: inStack(own).WithPrefix()}
		must(s.AddProtocolAddress(nic, address, stack.AddressProperties{}))
		must(s.AddStaticNeighbor(nic, family(own), inStack(guest), guestMAC))
	}
	s.SetRouteTable([]tcpip.Route{
		{Destination: header.IPv4EmptySubnet, Gateway: inStack(guest4), NIC: nic},
		{Destination: header.IPv6EmptySubnet, Gateway: inStack(guest6), NIC: nic},
	})
}

// must is for settings that are constants.
func must(err tcpip.Error) {
	if err != nil {
		panic(fmt.Sprint("set up the gateway's stack: ", err))
	}
}

func family(address netip.Addr) tcpip.NetworkProtocolNumber {
	if address.Is4() {
		return ipv4.ProtocolNumber
	}
	return ipv6.ProtocolNumber
}

func inStack(address netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(address.AsSlice()) }

func fromStack(address tcpip.Address) netip.Addr {
	plain, _ := netip.AddrFromSlice(address.AsSlice())
	return plain
}
