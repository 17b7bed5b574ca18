package node

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// dying is a machine whose channel goes a moment before its end is seen.
type dying struct {
	runtime.Machine
	done chan struct{}
}

func (d dying) Done() <-chan struct{} { return d.done }

func (d dying) Dial(context.Context) (net.Conn, error) {
	time.AfterFunc(20*time.Millisecond, func() { close(d.done) })
	return nil, syscall.ENXIO
}

func TestAGuestThatIsEndingCannotBeLent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &resident{machine: dying{done: make(chan struct{})}, gate: make(chan struct{}, 1)}
		r.loan.Store(&Loan{end: func() {}})
		n := &Node{residents: map[string]*resident{"id": r}}
		if _, err := n.Lend(t.Context(), "id"); !errors.Is(err, guest.ErrDisconnected) {
			t.Errorf("got %v", err)
		}
	})
}
