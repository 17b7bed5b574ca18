package keyed

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
)

func TestAKeyHasOneHolderAndHoldsUpNoOther(t *testing.T) {
	var m Mutex
	release, _ := m.Lock(t.Context(), "other")
	defer release()
	var count int
	var holders sync.WaitGroup
	for range 100 {
		holders.Go(func() {
			unlock, _ := m.Lock(t.Context(), "key")
			defer unlock()
			seen := count
			runtime.Gosched()
			count = seen + 1
		})
	}
	if holders.Wait(); count != 100 {
		t.Errorf("100 holders counted to %d", count)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := m.Lock(ended, "other"); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled wait gave %v", err)
	}
}
