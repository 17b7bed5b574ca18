package store

import (
	"context"
	"database/sql"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

// maxStatements is far above the number of texts that this package has.
const maxStatements = 512

// database parses each statement once for each connection. Parsing costs several times what a lookup by key does.
type database struct {
	*sql.DB
	// postgres is nil for SQLite.
	postgres *postgres.DB

	mu         sync.Mutex
	statements map[string]*sql.Stmt
}

// prepared returns nil for a text that has to be run as it is, which also reports what is wrong with it.
func (d *database) prepared(text string) *sql.Stmt {
	if d.postgres != nil {
		return nil // its driver does the same
	}
	d.mu.Lock()
	statement, full := d.statements[text], len(d.statements) >= maxStatements
	d.mu.Unlock()
	if statement != nil || full {
		return statement
	}
	// Not under the lock: this may wait for a connection.
	statement, err := d.PrepareContext(context.Background(), text) //nolint:sqlclosecheck // it ends with the database
	if err != nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if twin := d.statements[text]; twin != nil {
		_ = statement.Close()
		return twin
	}
	d.statements[text] = statement
	return statement
}

// QueryRowContext heeds ctx only before it begins. To watch it takes two goroutines, which cost more than the query.
func (d *database) QueryRowContext(ctx context.Context, text string, args ...any) *sql.Row {
	if statement := d.prepared(text); statement != nil && ctx.Err() == nil {
		return statement.QueryRowContext(context.WithoutCancel(ctx), args...)
	}
	for {
		if row := d.DB.QueryRowContext(ctx, text, args...); !d.shouldRepeat(ctx, row.Err()) {
			return row
		}
	}
}

func (d *database) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	if statement := d.prepared(text); statement != nil {
		return statement.QueryContext(ctx, args...)
	}
	for {
		if rows, err := d.DB.QueryContext(ctx, text, args...); !d.shouldRepeat(ctx, err) {
			return rows, err
		}
	}
}

func (d *database) shouldRepeat(ctx context.Context, err error) bool {
	return err != nil && d.postgres != nil && d.postgres.ShouldRepeat(ctx, err)
}

type transaction struct {
	*sql.Tx
	db  *database
	ctx context.Context
}

func (tx transaction) QueryRowContext(ctx context.Context, text string, args ...any) *sql.Row {
	if statement := tx.db.prepared(text); statement != nil {
		return tx.StmtContext(ctx, statement).QueryRowContext(ctx, args...)
	}
	return tx.Tx.QueryRowContext(ctx, text, args...)
}

func (tx transaction) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	if statement := tx.db.prepared(text); statement != nil {
		return tx.StmtContext(ctx, statement).QueryContext(ctx, args...)
	}
	return tx.Tx.QueryContext(ctx, text, args...)
}

func (tx transaction) ExecContext(ctx context.Context, text string, args ...any) (sql.Result, error) {
	if statement := tx.db.prepared(text); statement != nil {
		return tx.StmtContext(ctx, statement).ExecContext(ctx, args...)
	}
	return tx.Tx.ExecContext(ctx, text, args...)
}

func (tx transaction) exec(query string, args ...any) error {
	_, err := tx.ExecContext(tx.ctx, query, args...)
	return err
}

// changes is exec, and reports whether any row changed.
func (tx transaction) changes(query string, args ...any) (bool, error) {
	result, err := tx.ExecContext(tx.ctx, query, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}
