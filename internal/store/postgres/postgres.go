// Package postgres makes a PostgreSQL database behave as the store expects of a file: text is any bytes, a write is known to be
// made or not, and one server has it at a time. It adds one way to fail, ErrUnavailable.
//
// It knows none of the store's tables, and has two of its own.
package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	maxConnections = 16
	// maxIdleTime is well below the idle_session_timeout of sessionSettings.
	maxIdleTime   = 10 * time.Second
	hangUpTimeout = time.Second
	// oldestVersion is the first that has idle_session_timeout.
	oldestVersion = 14
)

// sessionSettings end the sessions and the locks of a server that has vanished, and overrule the defaults that would break a promise.
const sessionSettings = `SET idle_session_timeout = '30s'; SET idle_in_transaction_session_timeout = '30s'; SET lock_timeout = '10s';
	SET default_transaction_isolation = 'read committed';
	SELECT set_config('synchronous_commit', 'on', FALSE) WHERE current_setting('synchronous_commit') = 'off'`

// Options say how a database is used.
type Options struct {
	// Server is what Claim returned. With it, no other server can claim the database, and no statement runs once one has.
	Server string
	// Unhurried lets a statement take any time, as a migration's may.
	Unhurried bool
	Log       *slog.Logger
}

// DB is safe for concurrent use. It is changed only through Write.
type DB struct {
	*sql.DB
	url     string
	options Options
	schema  string
	timeout time.Duration

	// life ends when the database may not be used again, and waiting once no call is to wait for it.
	life, waiting context.Context
	end           context.CancelCauseFunc
	stopWaiting   context.CancelFunc
	// uptime ends, and with it all connections, when the database is found to be down.
	uptime  atomic.Pointer[context.Context]
	doubts  chan struct{}
	watcher sync.WaitGroup

	receipts receipts
}

// Open connects to the first schema in the search path of a URL's database.
func Open(ctx context.Context, url string, o Options) (*DB, error) {
	d := &DB{url: url, options: o, doubts: make(chan struct{}, 1)}
	d.life, d.end = context.WithCancelCause(context.Background())
	d.waiting, d.stopWaiting = context.WithCancel(d.life)
	session, err := d.dial(ctx)
	if err != nil {
		d.end(err)
		return nil, err
	}
	d.timeout = session.Config().ConnectTimeout
	d.DB = sql.OpenDB(connector{d})
	d.SetMaxOpenConns(maxConnections)
	d.SetMaxIdleConns(maxConnections)
	d.SetConnMaxIdleTime(maxIdleTime)
	endUptime := d.beginUptime()
	d.watcher.Go(func() { d.watch(session, endUptime) })
	return d, nil
}

// Close ends the connections, and so the server's claim.
func (d *DB) Close() error {
	err := d.DB.Close()
	d.end(errors.New("it was closed"))
	d.watcher.Wait()
	return err
}

// dial parses the URL each time, and so finds a password or a certificate that has been replaced in its file.
func (d *DB) dial(ctx context.Context) (*pgx.Conn, error) {
	config, err := parse(d.url)
	if err != nil {
		return nil, err
	}
	session, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, config.ConnectTimeout)
	defer cancel()
	if err := d.setUp(ctx, session); err != nil {
		hangUp(session)
		return nil, err
	}
	return session, nil
}

func (d *DB) setUp(ctx context.Context, session *pgx.Conn) error {
	var version int
	var encoding, schema string
	err := session.QueryRow(ctx,
		`SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'), COALESCE(current_schema(), '')`,
		pgx.QueryExecModeExec).Scan(&version, &encoding, &schema)
	switch {
	case err != nil:
		return err
	case version < oldestVersion:
		return errs.New(errs.Precondition, "it is PostgreSQL %d: upgrade to %d or later", version, oldestVersion)
	case encoding != "UTF8":
		return errs.New(errs.Precondition, "its encoding is %s: make it with `createdb --encoding UTF8 --template template0`", encoding)
	case schema == "":
		return errs.New(errs.Precondition, "its search_path has no schema that this user may use: make one")
	case d.schema == "":
		d.schema = schema // in Open, before any other goroutine
	case schema != d.schema:
		return fmt.Errorf("its first schema was %s, and is now %s", d.schema, schema)
	}
	if _, err := session.Exec(ctx, sessionSettings); err != nil || d.options.Server == "" {
		return err
	}
	return d.holdClaim(ctx, session)
}

func hangUp(session *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
	defer cancel()
	_ = session.Close(ctx) // the socket is closed in any case
}
