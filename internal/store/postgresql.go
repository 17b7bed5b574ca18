package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"regexp"

	"github.com/pressly/goose/v3"
	versions "github.com/pressly/goose/v3/database"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

// ErrUnavailable means that PostgreSQL could not take the call, which has changed nothing.
var ErrUnavailable = postgres.ErrUnavailable

// Patient returns a context whose calls wait for a database that is unavailable, for as long as ctx lasts. It is for work that
// has been accepted.
func Patient(ctx context.Context) context.Context { return postgres.Patient(ctx) }

// StopWaiting is for a server that is stopping. From then on no call waits for a database that is unavailable.
func (s *Store) StopWaiting() {
	if s.db.postgres != nil {
		s.db.postgres.StopWaiting()
	}
}

// Ready fails while the database is unavailable.
func (s *Store) Ready(ctx context.Context) error {
	if s.db.postgres == nil {
		return nil
	}
	return s.db.QueryRowContext(ctx, `SELECT TRUE`).Scan(new(bool))
}

// Claim opens a PostgreSQL database for one server alone. pair gets the ID of the data folder that it belongs to, or "", and
// returns this folder's, or an error that leaves the database as it was.
func Claim(ctx context.Context, url string, log *slog.Logger, pair func(folder string) (string, error)) (*Store, error) {
	var server string
	if err := setUpAlone(ctx, url, func(tx transaction, found postgres.Contents) error {
		if err := tx.migrate(found, migrationFiles()); err != nil {
			return err
		}
		folder, err := pair(found.Folder)
		if err == nil {
			server, err = postgres.Claim(ctx, tx.Tx, folder)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return connect(ctx, url, postgres.Options{Server: server, Log: log})
}

// Share opens a PostgreSQL database for any number of replicas, and for no other server. During a rolling upgrade, a later release may have
// migrated it.
func Share(ctx context.Context, url string, log *slog.Logger) (*Store, error) {
	if err := setUp(ctx, url, func(tx transaction) error {
		found, err := tx.db.postgres.Prepare(ctx, tx.Tx)
		if err == nil {
			err = tx.db.postgres.ClaimForReplicas(ctx, tx.Tx, found)
		}
		if err == nil {
			err = tx.migrate(found, migrationFiles())
		}
		var oldest int
		if err != nil && errs.From(err).Detail("reason") == reasonLaterVersion &&
			tx.QueryRowContext(ctx, `SELECT oldest_version FROM compatibility`).Scan(&oldest) == nil && oldest <= Format() {
			return nil
		}
		return err
	}); err != nil {
		return nil, err
	}
	return connect(ctx, url, postgres.Options{Server: postgres.Replicas, Log: log})
}

// openShared is for a database that other Store values may use too.
func openShared(ctx context.Context, url string) (*Store, error) {
	if err := setUp(ctx, url, func(tx transaction) error {
		found, err := tx.db.postgres.Prepare(ctx, tx.Tx)
		if err != nil {
			return err
		}
		return tx.migrate(found, migrationFiles())
	}); err != nil {
		return nil, err
	}
	return connect(ctx, url, postgres.Options{Log: slog.New(slog.DiscardHandler)})
}

func connect(ctx context.Context, url string, o postgres.Options) (*Store, error) {
	db, err := postgres.Open(ctx, url, o)
	if err != nil {
		return nil, cannotUse(url, err)
	}
	return &Store{db: &database{DB: db.DB, postgres: db}}, nil
}

func cannotUse(url string, cause error) error {
	name, err := postgres.Describe(url)
	if err != nil {
		return err
	}
	return fmt.Errorf("cannot use the database %s: %w", name, cause)
}

// setUp makes a change to the schema, in one transaction.
func setUp(ctx context.Context, url string, change func(transaction) error) error {
	s, err := connect(ctx, url, postgres.Options{Unhurried: true, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer s.Close()
	begun, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return cannotUse(url, err)
	}
	defer begun.Rollback() //nolint:errcheck // it has been committed, or its connection is dropped
	if err = change(transaction{begun, s.db, ctx}); err == nil {
		err = begun.Commit()
	}
	if err != nil {
		return cannotUse(url, err)
	}
	return nil
}

// setUpAlone is setUp while no server uses the database.
func setUpAlone(ctx context.Context, url string, change func(transaction, postgres.Contents) error) error {
	return setUp(ctx, url, func(tx transaction) error {
		if err := tx.db.postgres.Exclude(ctx, tx.Tx); err != nil {
			return err
		}
		found, err := tx.db.postgres.Prepare(ctx, tx.Tx)
		if err != nil {
			return err
		}
		return change(tx, found)
	})
}

// migrationFiles are in the order of their versions, which count from 1.
func migrationFiles() []string {
	files, _ := fs.Glob(migrations, "migrations/*.sql") // the pattern is valid
	return files
}

// migrate applies the files that PostgreSQL lacks. goose itself would give each a transaction of its own.
func (tx transaction) migrate(found postgres.Contents, files []string) error {
	applied, err := versions.NewStore(goose.DialectPostgres, goose.DefaultTablename)
	if err != nil {
		return err
	}
	var version int64
	if found.Empty {
		err = errors.Join(applied.CreateVersionTable(tx.ctx, tx.Tx), applied.Insert(tx.ctx, tx.Tx, versions.InsertRequest{}))
	} else {
		version, err = applied.GetLatestVersion(tx.ctx, tx.Tx)
	}
	if err != nil {
		return err
	} else if err := checkVersion(version, int64(len(files))); err != nil {
		return err
	}
	// Pages go by the order of text, which is that of its bytes in SQLite, and the locale's in PostgreSQL.
	textType := regexp.MustCompile(`\bTEXT\b`)
	for _, file := range files[version:] {
		statements, err := migrations.ReadFile(file)
		if err == nil {
			err = tx.exec(textType.ReplaceAllString(string(statements), `TEXT COLLATE "C"`))
		}
		if version++; err == nil {
			err = applied.Insert(tx.ctx, tx.Tx, versions.InsertRequest{Version: version})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// writeToPostgres shares no commit: that would join the changes' locks, and PostgreSQL syncs commits together by itself.
func (s *Store) writeToPostgres(ctx context.Context, change func(transaction) error) error {
	return s.db.postgres.Write(ctx, func(ctx context.Context, begun *sql.Tx) error { return change(transaction{begun, s.db, ctx}) })
}
