package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// Session carries calls. Only the host opens them.
type Session = yamux.Session

// Stream carries one call.
type Stream = yamux.Stream

// ErrVersion means that the agent is from a later release.
var ErrVersion = errors.New("the guest's agent has an unknown protocol")

// MaxStreams is how many calls a guest serves at once. Each can make the host buffer one window of 256 KiB, and all of
// them together maxGrowthBytes more.
const MaxStreams = 1024

// libp2p's yamux, unlike the original, bounds what a hostile peer can start: streams, and answers to pings.
func muxConfig(maxIncoming uint32) *yamux.Config {
	config := yamux.DefaultConfig()
	config.MaxIncomingStreams = maxIncoming
	config.AcceptBacklog = MaxStreams
	config.MaxStreamWindowSize = maxWindowBytes
	config.MaxMessageSize = BatchBytes + SmallBytes
	config.ReadBufSize = 0 // the link has a buffer
	config.ConnectionWriteTimeout = time.Minute
	config.LogOutput = io.Discard
	// An idle guest is left to sleep.
	config.EnableKeepAlive = false
	config.MeasureRTTInterval = 365 * 24 * time.Hour
	return config
}

// Open starts a session with the agent behind conn, ending any earlier one. It takes ownership of conn.
func Open(ctx context.Context, conn net.Conn) (*Session, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	link, version, err := openLink(conn)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err == nil && (version < 1 || version > Version) {
		err = fmt.Errorf("%w: it speaks %d, and this hutch 1 to %d; upgrade hutch", ErrVersion, version, Version)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return yamux.Client(link, muxConfig(0), newWindowBudget())
}

func newGuestSession(link net.Conn) *Session {
	session, err := yamux.Server(link, muxConfig(MaxStreams), newWindowBudget())
	if err != nil {
		panic(err) // only a wrong muxConfig can cause this
	}
	return session
}
