package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// statementTimeout ends a call on a connection that has fallen silent while the others work.
const statementTimeout = time.Minute

var errTooSlow = errs.New(errs.Unavailable, "the database took over %s to answer: try again", statementTimeout)

// passingStates start the SQLSTATEs of failures that a later attempt may not have: a broken connection, a standby, a deadlock, a
// lack of room, a lock that was not had in time, and a shutdown.
var passingStates = []string{"08", "25006", "40", "53", "55P03", "57"}

// connector stands in place of pgx's own for database/sql, so that every statement has its text escaped and its failure classified.
type connector struct{ db *DB }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	uptime := *c.db.uptime.Load()
	if uptime.Err() != nil {
		return nil, unavailable(context.Cause(uptime))
	}
	session, err := c.db.dial(uptime)
	if err != nil {
		c.db.checkSoon()
		return nil, unavailable(err)
	}
	return &conn{session: session, db: c.db, uptime: uptime}, nil
}

func (c connector) Driver() driver.Driver { return c }

func (c connector) Open(string) (driver.Conn, error) { return c.Connect(context.Background()) }

// conn does not heed its callers' contexts, since to cancel a statement costs the connection. It is its own driver.Tx.
type conn struct {
	session *pgx.Conn
	db      *DB
	uptime  context.Context
}

func (c *conn) call(args []driver.NamedValue, run func(ctx context.Context, values []any) error) error {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
		if text, is := arg.Value.(string); is {
			values[i] = escape(text)
		}
	}
	ctx := c.uptime
	if !c.db.options.Unhurried {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, statementTimeout)
		defer cancel()
	}
	err := run(ctx, values)
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return errTooSlow
	case !c.IsValid():
		c.db.checkSoon()
		// Outside a transaction, where nothing is changed, database/sql then tries another connection.
		return fmt.Errorf("%w (%w)", unavailable(err), driver.ErrBadConn)
	case answered && slices.ContainsFunc(passingStates, func(state string) bool { return strings.HasPrefix(refusal.Code, state) }):
		return unavailable(err)
	default:
		return err
	}
}

func (c *conn) exec(text string, args []driver.NamedValue) (tag pgconn.CommandTag, err error) {
	err = c.call(args, func(ctx context.Context, values []any) (err error) {
		tag, err = c.session.Exec(ctx, text, values...)
		return err
	})
	return tag, err
}

func (c *conn) ExecContext(_ context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	tag, err := c.exec(text, args)
	return driver.RowsAffected(tag.RowsAffected()), err
}

// QueryContext reads all the rows, so that a query fails here or not at all.
func (c *conn) QueryContext(_ context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	var all rows
	err := c.call(args, func(ctx context.Context, values []any) error {
		found, err := c.session.Query(ctx, text, values...)
		if err != nil {
			return err
		}
		for _, field := range found.FieldDescriptions() {
			all.columns = append(all.columns, field.Name)
		}
		all.left, err = pgx.CollectRows(found, pgx.CollectableRow.Values)
		return err
	})
	return &all, err
}

// Prepare is never called: pgx keeps each connection's statements by itself.
func (c *conn) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }

func (c *conn) Begin() (driver.Tx, error) {
	_, err := c.exec(`BEGIN`, nil)
	return c, err
}

func (c *conn) Commit() error {
	tag, err := c.exec(`COMMIT`, nil)
	if err == nil && tag.String() != `COMMIT` {
		return pgx.ErrTxCommitRollback
	}
	return err
}

func (c *conn) Rollback() error {
	_, err := c.exec(`ROLLBACK`, nil)
	return err
}

func (c *conn) IsValid() bool { return !c.session.IsClosed() && c.uptime.Err() == nil }

func (c *conn) ResetSession(context.Context) error {
	if !c.IsValid() {
		return fmt.Errorf("%w (%w)", ErrUnavailable, driver.ErrBadConn)
	}
	return nil
}

func (c *conn) Close() error {
	hangUp(c.session)
	return nil
}

type rows struct {
	columns []string
	left    [][]any
}

func (r *rows) Columns() []string { return r.columns }

func (r *rows) Close() error { return nil }

func (r *rows) Next(into []driver.Value) (err error) {
	if len(r.left) == 0 {
		return io.EOF
	}
	for i, value := range r.left[0] {
		if text, is := value.(string); is {
			into[i] = unescape(text)
		} else if into[i], err = driver.DefaultParameterConverter.ConvertValue(value); err != nil {
			return err
		}
	}
	r.left = r.left[1:]
	return nil
}
