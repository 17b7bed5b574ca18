package postgres

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const (
	// Each session of a server shares the lock of this kind, and a claim needs it alone.
	claimKind = "server"
	// claimTimeout lets PostgreSQL notice that a server has just ended.
	claimTimeout = 2 * time.Second
	claimPoll    = 20 * time.Millisecond
)

// The rows of hutch_claim are one at most.
const ownTables = `CREATE TABLE hutch_claim (folder TEXT NOT NULL, server TEXT NOT NULL);
	CREATE TABLE hutch_receipts (writer TEXT PRIMARY KEY, number BIGINT NOT NULL)`

var (
	errInUse = errs.New(errs.Conflict, "another server uses it, or did in the last 30 seconds: stop that one, or give this one its own --database")
	errTaken = errs.New(errs.Conflict, "another server has claimed the database: stop one of the two, and restart the other")
)

// Exclude fails if a server uses the database, and keeps any from doing so until tx ends.
func (d *DB) Exclude(ctx context.Context, tx *sql.Tx) error {
	// To queue for the lock would hold up the new sessions of the server that has it.
	for deadline := time.Now().Add(claimTimeout); time.Now().Before(deadline); time.Sleep(claimPoll) {
		var alone bool
		if err := tx.QueryRowContext(ctx, `SELECT pg_try_advisory_xact_lock($1)`, d.lockKey(claimKind, "")).Scan(&alone); err != nil || alone {
			return err
		}
	}
	return errInUse
}

// Contents is what a schema was found to have.
type Contents struct {
	Empty bool
	// Folder is the ID of the data folder that last claimed it, if any has.
	Folder string
	server string
}

// Prepare makes this package's tables in a schema that has none, and refuses one that has only others.
func (d *DB) Prepare(ctx context.Context, tx *sql.Tx) (found Contents, err error) {
	if err := d.Lock(ctx, tx, Exclusive, "schema", ""); err != nil {
		return found, err
	}
	var ours bool
	err = tx.QueryRowContext(ctx, `SELECT COUNT(*) = 0, COUNT(*) FILTER (WHERE tablename = 'hutch_claim') > 0
		FROM pg_tables WHERE schemaname = current_schema()`).Scan(&found.Empty, &ours)
	switch {
	case err != nil:
	case found.Empty:
		_, err = tx.ExecContext(ctx, ownTables)
	case ours:
		err = tx.QueryRowContext(ctx, `SELECT COALESCE(MIN(folder), ''), COALESCE(MIN(server), '') FROM hutch_claim`).Scan(&found.Folder, &found.server)
	default:
		err = errs.New(errs.Precondition, "it has tables that are not hutch's: give hutch a database or a schema of its own")
	}
	return found, err
}

// Claim gives the database to a data folder and to one run of its server, whose ID it returns. It needs Exclude and Prepare.
func Claim(ctx context.Context, tx *sql.Tx, folder string) (server string, err error) {
	server = rand.Text()
	return server, claimAs(ctx, tx, folder, server)
}

// Replicas is the Options.Server that those of a cluster share.
const Replicas = "replicas"

// ClaimForReplicas fails while another kind of server uses the database. It needs Prepare.
func (d *DB) ClaimForReplicas(ctx context.Context, tx *sql.Tx, found Contents) error {
	if found.server == Replicas {
		return nil
	} else if err := d.Exclude(ctx, tx); err != nil {
		return err
	}
	return claimAs(ctx, tx, found.Folder, Replicas)
}

func claimAs(ctx context.Context, tx *sql.Tx, folder, server string) error {
	if _, err := tx.ExecContext(ctx, `DELETE FROM hutch_claim; DELETE FROM hutch_receipts`); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO hutch_claim (folder, server) VALUES ($1, $2)`, folder, server)
	return err
}

// holdClaim looks once it has the lock. So a session shows that there has been no other claim, and keeps there from being one.
func (d *DB) holdClaim(ctx context.Context, session *pgx.Conn) error {
	if _, err := session.Exec(ctx, `SELECT pg_advisory_lock_shared($1)`, d.lockKey(claimKind, "")); err != nil {
		return err
	}
	var server string
	err := session.QueryRow(ctx, `SELECT server FROM hutch_claim`).Scan(&server)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) || server == d.options.Server {
		return err
	}
	d.options.Log.Error("this server will not use the database again", "error", errTaken)
	d.end(errTaken)
	return errTaken
}
