package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	pingInterval  = time.Second
	retryInterval = 200 * time.Millisecond
)

// ErrUnavailable means that the call has changed nothing, and may work later.
var ErrUnavailable = errs.New(errs.Unavailable, "the database is unavailable, and sandboxes run on: try again").
	With("reason", "database_unavailable")

// unavailable keeps the cause for the log. Not wrapped: its class, or a context's end within it, is not the caller's.
func unavailable(cause error) error { return fmt.Errorf("%w: %s", ErrUnavailable, cause.Error()) }

func (d *DB) beginUptime() context.CancelCauseFunc {
	uptime, end := context.WithCancelCause(d.life)
	d.uptime.Store(&uptime)
	return end
}

// watch has a session of its own, so that it can tell a database that is silent from one that is busy. Only it dials during an outage.
func (d *DB) watch(session *pgx.Conn, endUptime context.CancelCauseFunc) {
	for {
		err := d.pingUntilFailure(session)
		endUptime(err)
		if hangUp(session); d.life.Err() != nil {
			return
		}
		d.SetMaxIdleConns(0) // which closes those that there are
		d.options.Log.Warn("the database is unavailable; sandboxes run on", "error", err)
		if session = d.redial(); session == nil {
			return
		}
		d.SetMaxIdleConns(maxConnections)
		endUptime = d.beginUptime()
		d.options.Log.Info("the database is back")
	}
}

func (d *DB) pingUntilFailure(session *pgx.Conn) error {
	for {
		select {
		case <-d.life.Done():
			return context.Cause(d.life)
		case <-d.doubts:
		case <-time.After(pingInterval):
		}
		ctx, cancel := context.WithTimeout(d.life, d.timeout)
		err := session.Ping(ctx)
		if cancel(); err != nil {
			return err
		}
	}
}

// redial returns nil once the database may not be used again.
func (d *DB) redial() *pgx.Conn {
	for logged := ""; ; {
		session, err := d.dial(d.life)
		if err == nil || d.life.Err() != nil {
			return session
		} else if err.Error() != logged {
			logged = err.Error()
			d.options.Log.Warn("cannot connect to the database, and will try again", "error", err)
		}
		select {
		case <-d.life.Done():
		case <-time.After(retryInterval):
		}
	}
}

func (d *DB) checkSoon() {
	select {
	case d.doubts <- struct{}{}:
	default:
	}
}

type patienceKey struct{}

// Patient returns a context whose calls wait out an outage. They wait no longer than ctx lasts, also under context.WithoutCancel.
func Patient(ctx context.Context) context.Context {
	return context.WithValue(ctx, patienceKey{}, ctx.Done())
}

// ShouldRepeat reports, after a pause, whether a call that ended with err is to be made again.
func (d *DB) ShouldRepeat(ctx context.Context, err error) bool {
	patience, patient := ctx.Value(patienceKey{}).(<-chan struct{})
	if !patient || !errors.Is(err, ErrUnavailable) {
		return false
	}
	select {
	case <-time.After(retryInterval):
		return true
	case <-patience:
	case <-ctx.Done():
	case <-d.waiting.Done():
	}
	return false
}

// StopWaiting makes every call that waits for the database fail, now and later.
func (d *DB) StopWaiting() { d.stopWaiting() }
