package gateway

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestAConnectionThatWaitedLongForItsFirstRequestIsMadeAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for wait, wantFirst := range map[time.Duration]bool{time.Second: true, 5 * time.Second: false} {
			first, second := net.Pipe()
			dial := firstThen(first, func(context.Context) (net.Conn, error) { return second, nil })
			time.Sleep(wait)
			if got, err := dial(t.Context(), "", ""); err != nil || (got == first) != wantFirst {
				t.Errorf("after %v: got the first: %v, %v", wait, got == first, err)
			}
		}
	})
}
