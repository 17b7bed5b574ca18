package server

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// DefaultLinger is the usual value of Options.Linger.
const DefaultLinger = 30 * time.Second

const lingerPoll = 250 * time.Millisecond

// activity knows of the requests under way.
type activity struct {
	handling sync.RWMutex // read-locked by each
	open     atomic.Int64
	ended    atomic.Int64
}

func (a *activity) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.handling.RLock()
		defer a.handling.RUnlock()
		a.open.Add(1)
		defer a.open.Add(-1)
		defer a.ended.Add(1)
		next.ServeHTTP(w, r)
	})
}

func (a *activity) awaitEnd() {
	a.handling.Lock()
	defer a.handling.Unlock()
}

// whenUnneeded is closed once an on-demand server has been idle for long enough, or nobody can reach it any more.
func (s *server) whenUnneeded(ctx context.Context) <-chan struct{} {
	if !s.OnDemand {
		return nil
	}
	unneeded := make(chan struct{})
	go func() {
		defer close(unneeded)
		var seen int64
		for quietSince := time.Now(); time.Since(quietSince) < s.Linger && fsutil.Exists(s.Runtimes.Data.Socket()); {
			select {
			case <-ctx.Done():
				return
			case <-time.After(lingerPoll):
			}
			if open, ended := s.activity.open.Load(), s.activity.ended.Load(); open > 0 || ended != seen || !s.control.Quiet() {
				quietSince, seen = time.Now(), ended
			}
		}
	}()
	return unneeded
}
