package node

import (
	"context"
	"net"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/guest"
)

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
	if err != nil && n.resident(id) == nil {
		return nil, guest.ErrDisconnected
	} else if err != nil {
		return nil, err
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
