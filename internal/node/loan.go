package node

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest"
)

// endingWait is for a machine whose channel has gone before its end is seen.
const endingWait = 5 * time.Second

// Loan is a guest's channel, for a session of another process's. The node takes it back when it has to speak to the agent itself.
type Loan struct {
	net.Conn
	ended chan struct{}
	end   func()
}

// Ended is closed once the loan is.
func (l *Loan) Ended() <-chan struct{} { return l.ended }

// Close may be repeated.
func (l *Loan) Close() error {
	l.end()
	return nil
}

// Lend is Guest, for another process. It ends any earlier loan.
func (n *Node) Lend(ctx context.Context, id string) (*Loan, error) {
	r := n.resident(id)
	if r == nil {
		return nil, guest.ErrDisconnected
	}
	leave, err := r.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	// A guest that has been lent has been configured since it last ran on.
	if r.loan.Load() == nil {
		if _, err := r.connectIfRunning(ctx); err != nil {
			return nil, err
		}
	}
	r.disconnect()
	conn, err := r.machine.Dial(ctx)
	if err != nil {
		select {
		case <-r.machine.Done():
			return nil, guest.ErrDisconnected
		case <-time.After(endingWait):
			return nil, err
		}
	}
	l := &Loan{Conn: conn, ended: make(chan struct{})}
	l.end = sync.OnceFunc(func() {
		close(l.ended)
		_ = conn.Close()
	})
	r.loan.Store(l)
	return l, nil
}

func (n *Node) isLent(id string) bool {
	r := n.resident(id)
	return r != nil && r.loan.Load() != nil
}
