package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	// yieldPath is served on the data folder's socket alone, which only the folder's owner can reach.
	yieldPath = "/local/yield"

	claimPoll    = 20 * time.Millisecond
	claimTimeout = operationGrace + 20*time.Second
)

var errNotNeeded = errors.New("another server answers")

// claim makes this the one server of a data folder. It waits for one that is starting or stopping.
func claim(ctx context.Context, data datadir.Dir, onDemand bool) (unlock func(), err error) {
	if err := data.Create(); err != nil {
		return nil, err
	}
	taken := errs.New(errs.Conflict, "another server uses %s: stop it, or give this one its own --data", data)
	ctx, cancel := context.WithTimeoutCause(ctx, claimTimeout, taken)
	defer cancel()
	for {
		if unlock, err := fsutil.TryLock(data.ServerLock()); !errors.Is(err, fsutil.ErrLocked) {
			return unlock, err
		}
		if onDemand && Answers(ctx, data) {
			return nil, errNotNeeded
		} else if !onDemand && refusesToYield(ctx, data) {
			return nil, taken
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(claimPoll):
		}
	}
}

// Answers reports whether a server listens on a data folder's socket.
func Answers(ctx context.Context, data datadir.Dir) bool {
	conn, err := fsutil.DialUnix(ctx, data.Socket())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func refusesToYield(ctx context.Context, data datadir.Dir) bool {
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return fsutil.DialUnix(ctx, data.Socket()) },
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://local"+yieldPath, nil) // all constants
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode != http.StatusNoContent
}

func withYield(next http.Handler, willing bool, stop func()) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !willing || r.Method != http.MethodPost || r.URL.Path != yieldPath {
			next.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusNoContent)
		stop()
	})
}
