// Package store keeps the records of projects, sandboxes, operations, commands, tokens and secrets, and the audit record.
// It holds no rules.
//
// Its SQL is what SQLite and PostgreSQL share. Each method is atomic, and its change is on disk when it returns.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // the driver

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

const maxConnections = 8

//go:embed migrations/*.sql
var migrations embed.FS

// Store is safe for concurrent use.
type Store struct {
	db *database
	// writing holds a value while a commit is under way. SQLite's writers would otherwise poll for its one lock.
	writing chan struct{}
	// replica is this process's ID, once it has enlisted as one.
	replica string

	// deliveryAdded may be nil.
	deliveryAdded func()

	mu    sync.Mutex
	queue []*queuedWrite
}

// Open opens the SQLite database at a path, or the PostgreSQL one at a URL, making or migrating it as needed. A server takes the
// latter with Claim.
func Open(ctx context.Context, location string) (*Store, error) {
	if postgres.IsURL(location) {
		return openShared(ctx, location)
	}
	return openSQLite(ctx, location)
}

func openSQLite(ctx context.Context, path string) (*Store, error) {
	// SQLite gives its other files this one's mode.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	_ = file.Close()
	options := url.Values{
		"_pragma": {"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(FULL)"},
		"_txlock": {"immediate"},
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	if err := migrateSQLite(ctx, db); err != nil {
		return nil, errors.Join(fmt.Errorf("open the database %s: %w", path, err), db.Close())
	}
	return &Store{db: &database{DB: db, statements: map[string]*sql.Stmt{}}, writing: make(chan struct{}, 1)}, nil
}

func migrateSQLite(ctx context.Context, db *sql.DB) error {
	folder, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, folder)
	if err != nil {
		return err
	}
	found, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	} else if err := checkVersion(found, known); err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

const reasonLaterVersion = "later_version"

func checkVersion(found, known int64) error {
	if found > known {
		return errs.New(errs.Precondition, "it has version %d, and this hutch reads up to %d: upgrade hutch", found, known).With("reason", reasonLaterVersion)
	}
	return nil
}

// Close closes the database.
func (s *Store) Close() error {
	if s.db.postgres != nil {
		return s.db.postgres.Close()
	}
	return s.db.Close()
}

// Now is the time, as exactly as the store keeps it.
func Now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

// Prune forgets the operations, tokens and deliveries that ended, and the commands and idempotency keys that were made, before a time.
// It keeps the commands that may still run.
func (s *Store) Prune(ctx context.Context, before time.Time) error {
	return s.write(ctx, func(tx transaction) error {
		return errors.Join(
			tx.exec(`DELETE FROM operations WHERE completed_at > 0 AND completed_at < $1`, moment{&before}),
			tx.exec(`DELETE FROM commands WHERE created_at < $1 AND token_expires_at < $1 AND state <> $2`, moment{&before}, CommandOpen),
			tx.exec(`DELETE FROM project_tokens WHERE expires_at < $1 OR revoked_at > 0 AND revoked_at < $1`, moment{&before}),
			tx.exec(`DELETE FROM sign_ins WHERE expires_at < $1`, moment{&before}),
			tx.exec(`DELETE FROM webhook_deliveries WHERE due_at = 0 AND updated_at < $1`, moment{&before}),
			tx.exec(`DELETE FROM idempotency_keys WHERE created_at < $1`, moment{&before}),
		)
	})
}

func query[Record any](ctx context.Context, s *Store, columns func(*Record) []any, statement string, args ...any) ([]Record, error) {
	return queryIn(ctx, s.db, columns, statement, args...)
}

type querier interface {
	QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
}

func queryIn[Record any](ctx context.Context, db querier, columns func(*Record) []any, statement string, args ...any) ([]Record, error) {
	rows, err := db.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var records []Record
	for rows.Next() {
		var record Record
		if err := rows.Scan(columns(&record)...); err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, rows.Err()
}

// found turns a missing row into errs.NotFound.
func found(err error, kind, id string) error {
	if errors.Is(err, sql.ErrNoRows) {
		return Missing(kind, id)
	}
	return err
}

// Missing is the error for a record that does not exist.
func Missing(kind, id string) error {
	return errs.New(errs.NotFound, "there is no %s %s", kind, id).With("resource", kind)
}
