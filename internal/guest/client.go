// Package guest is the host's client of a guest's agent.
//
// The agent is hostile. Everything that it sends is bounded in size and time, and checked, before it leaves this package.
package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	entropyBytes = 64

	// silenceLimit is how long the agent may keep a call waiting. A guest that is short of memory can be very slow.
	silenceLimit = 12 * wire.HeartbeatInterval

	firstGreetingWait = 2 * time.Second
	maxRedialWait     = 50 * time.Millisecond
)

// Client is one session with an agent. It is safe for concurrent use.
type Client struct {
	conn    net.Conn
	session *wire.Session
	silence time.Duration
	calls   atomic.Int32 // begun and not yet ended
}

// Connect greets a running machine's agent until it answers, the machine ends, or ctx does.
func Connect(ctx context.Context, machine runtime.Machine) (*Client, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-machine.Done():
			cancel(machine.Ending())
		case <-ctx.Done():
		}
	}()
	return ConnectBy(ctx, machine.Dial)
}

// Refusal is a dial's failure that no further try would mend.
type Refusal struct{ Cause error }

func (r Refusal) Error() string { return r.Cause.Error() }

// ConnectBy is Connect, over what dial opens.
func ConnectBy(ctx context.Context, dial func(context.Context) (net.Conn, error)) (*Client, error) {
	patience, pause := firstGreetingWait, time.Millisecond
	for {
		client, err := greet(ctx, dial, patience)
		switch refusal, refused := errors.AsType[Refusal](err); {
		case err == nil:
			return client, nil
		case refused:
			return nil, refusal.Cause
		case errors.Is(err, wire.ErrVersion):
			return nil, errs.New(errs.Precondition, "%w", err)
		case errors.Is(err, context.DeadlineExceeded):
			patience *= 2
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
			pause = min(2*pause, maxRedialWait)
		}
	}
}

func greet(ctx context.Context, dial func(context.Context) (net.Conn, error), patience time.Duration) (*Client, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := dial(ctx)
	if err != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	return open(ctx, conn)
}

func open(ctx context.Context, conn net.Conn) (*Client, error) {
	session, err := wire.Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, session: session, silence: silenceLimit}, nil
}

// Close ends all calls with ErrDisconnected. The agent is not told, so it holds back commands' output for the next
// session.
func (c *Client) Close() {
	_ = c.conn.Close()
	_ = c.session.Close()
}

// Dismiss has the agent end the session, which it would otherwise do when the next begins: in every copy of a snapshot.
func (c *Client) Dismiss(ctx context.Context) {
	defer context.AfterFunc(ctx, c.Close)()
	if c.session.GoAway() == nil {
		<-c.session.CloseChan()
	}
}

// Closed reports whether the session has ended, from either side.
func (c *Client) Closed() bool { return c.session.IsClosed() }

// Configure gives a guest that has just started or resumed its name, the host's time and fresh randomness, and only
// then lets frozen commands go on.
func (c *Client) Configure(ctx context.Context, hostname string) error {
	settings := &wire.Settings{
		Hostname: hostname, Entropy: make([]byte, entropyBytes),
		Address: wire.GuestAddress, Gateway: wire.GatewayAddress, Address6: wire.GuestAddress6, Gateway6: wire.GatewayAddress6,
	}
	_, _ = rand.Read(settings.Entropy) // never fails
	settings.UnixNano = time.Now().UnixNano()
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpConfigure, Settings: settings})
	return err
}

// Trust has the commands that start from now on trust a certificate authority, in PEM. It may be repeated.
func (c *Client) Trust(ctx context.Context, authority string) error {
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpTrust, Authority: authority})
	return err
}

// Freeze stops every command until the next Configure. With flush, it also writes the guest's caches to its disk.
func (c *Client) Freeze(ctx context.Context, flush bool) error {
	_, err := c.roundTrip(ctx, wire.Request{Op: wire.OpFreeze, Flush: flush})
	return err
}

func (c *Client) roundTrip(ctx context.Context, request wire.Request) (wire.Reply, error) {
	call, reply, err := c.begin(ctx, request)
	if err == nil {
		call.end()
	}
	return reply, err
}

// ErrDisconnected means that the session ended, so that the outcome of a call is unknown.
var ErrDisconnected = errs.New(errs.Unavailable, "the connection to the sandbox was lost")

func violation(format string, args ...any) error {
	return errs.New(errs.Guest, "the sandbox's agent broke the protocol: %s", fmt.Sprintf(format, args...))
}
