package gateway

import (
	"encoding/binary"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	// offloadBytes is the size of the virtio_net_hdr before each frame.
	offloadBytes = 10
	// maxFrameBytes is that of a segment that has not been split.
	maxFrameBytes = offloadBytes + header.EthernetMinimumSize + 1<<16 + header.IPv6MinimumSize
	// maxSegmentBytes leaves room for the headers.
	maxSegmentBytes = 1<<16 - 256
)

// A sandbox that sends nothing holds no buffer.
var frameBuffers = sync.Pool{New: func() any { return new([maxFrameBytes]byte) }}

// readFrames calls deliver for each, until the socket is closed.
func readFrames(socket syscall.RawConn, deliver func(frame []byte)) {
	for {
		var buffer *[maxFrameBytes]byte
		var length int
		var err error
		if socket.Read(func(fd uintptr) bool {
			buffer = frameBuffers.Get().(*[maxFrameBytes]byte)
			if length, err = unix.Read(int(fd), buffer[:]); err != nil {
				frameBuffers.Put(buffer)
			}
			// Other errors, such as the link's going down, come once.
			return err != unix.EAGAIN
		}) != nil {
			return
		}
		if err == nil {
			if length > offloadBytes {
				deliver(buffer[offloadBytes:length])
			}
			frameBuffers.Put(buffer)
		}
	}
}

// link is the stack's way to the socket. It leaves checksums and the splitting of segments to the guest, which skips both.
// The embedded endpoint only keeps the settings.
type link struct {
	*channel.Endpoint
	socket  syscall.RawConn
	written *atomic.Uint64
}

func newLink(socket syscall.RawConn, mtu int, address tcpip.LinkAddress, written *atomic.Uint64) *link {
	l := &link{channel.New(0, uint32(mtu+header.EthernetMinimumSize), address), socket, written}
	l.LinkEPCapabilities, l.SupportedGSOKind = stack.CapabilityRXChecksumOffload, stack.HostGSOSupported
	return l
}

// GSOMaxSize implements stack.GSOEndpoint.
func (*link) GSOMaxSize() uint32 { return maxSegmentBytes }

// WritePackets implements stack.LinkWriter. Like any link, it drops what there is no room for.
func (l *link) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	err := l.socket.Control(func(fd uintptr) {
		for _, packet := range packets.AsSlice() {
			if _, err := unix.Writev(int(fd), append([][]byte{offloadHeader(packet)}, packet.AsSlices()...)); err == nil {
				l.written.Add(uint64(packet.Size()))
			}
		}
	})
	if err != nil {
		return 0, &tcpip.ErrClosedForSend{}
	}
	return packets.Len(), nil
}

func offloadHeader(packet *stack.PacketBuffer) []byte {
	offload, options := make([]byte, offloadBytes), packet.GSOOptions
	if options.Type == stack.GSONone {
		return offload
	}
	binary.NativeEndian.PutUint16(offload[2:], uint16(packet.HeaderSize()))
	if packet.Data().Size() > int(options.MSS) {
		if offload[1] = unix.VIRTIO_NET_HDR_GSO_TCPV4; options.Type == stack.GSOTCPv6 {
			offload[1] = unix.VIRTIO_NET_HDR_GSO_TCPV6
		}
		binary.NativeEndian.PutUint16(offload[4:], options.MSS)
	}
	if options.NeedsCsum {
		offload[0] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
		binary.NativeEndian.PutUint16(offload[6:], header.EthernetMinimumSize+options.L3HdrLen)
		binary.NativeEndian.PutUint16(offload[8:], options.CsumOffset)
	}
	return offload
}
