package postgres

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"hash/fnv"
	"slices"
	"sync"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// locksPerKind bounds what one transaction takes of PostgreSQL's table of locks. Names that share a lock only wait for each other.
const locksPerKind = 1024

var errOutcomeUnknown = errs.New(errs.Unavailable, "the server stopped before the database could say whether the change was made")

// A receipt is written with each change, so that a commit whose answer was lost can be looked up. pg_xact_status would not do: after
// a crash or a failover, a transaction's ID may be given to another.
type receipt struct {
	writer string
	number int64
}

// receipts are those that no write is using, so there are no more rows than there were writes at one time.
type receipts struct {
	mu   sync.Mutex
	free []receipt
}

func (r *receipts) take() receipt {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.free) == 0 {
		return receipt{rand.Text(), 1}
	}
	last := r.free[len(r.free)-1]
	r.free = r.free[:len(r.free)-1]
	return receipt{last.writer, last.number + 1}
}

func (r *receipts) release(used receipt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.free = append(r.free, used)
}

// Write makes all of a change or none, and knows which: if the database is lost during the commit, it waits for its return. With a
// Patient context, change may be called again.
func (d *DB) Write(ctx context.Context, change func(context.Context, *sql.Tx) error) error {
	for {
		if err := d.writeOnce(context.WithoutCancel(ctx), change); !d.ShouldRepeat(ctx, err) {
			return err
		}
	}
}

func (d *DB) writeOnce(ctx context.Context, change func(context.Context, *sql.Tx) error) error {
	tx, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has been committed, or its connection is dropped
	if err := change(ctx, tx); err != nil {
		return err
	}
	mine := d.receipts.take()
	if _, err := tx.ExecContext(ctx, `INSERT INTO hutch_receipts (writer, number) VALUES ($1, $2)
		ON CONFLICT (writer) DO UPDATE SET number = $2`, mine.writer, mine.number); err != nil {
		return err // not released: a session that was cut off may keep its row locked
	}
	defer d.receipts.release(mine)
	if err := tx.Commit(); err != nil {
		return d.settle(mine, err)
	}
	return nil
}

// settle returns nil if a commit that gave failure was made after all.
func (d *DB) settle(mine receipt, failure error) error {
	for patient := Patient(context.Background()); ; {
		// Unlike a read, this waits for the transaction, if that is still open.
		var number int64
		err := d.QueryRowContext(patient, `INSERT INTO hutch_receipts (writer, number) VALUES ($1, 0)
			ON CONFLICT (writer) DO UPDATE SET number = hutch_receipts.number RETURNING number`, mine.writer).Scan(&number)
		switch {
		case err == nil && number == mine.number:
			return nil
		case err == nil:
			return failure
		case !d.ShouldRepeat(patient, ErrUnavailable):
			// The caller will take it that nothing was made. So it is left to the next server, as after a crash.
			d.end(errors.Join(errOutcomeUnknown, err))
			return errOutcomeUnknown
		}
	}
}

// Mode says whom a lock keeps out.
type Mode string

// The modes.
const (
	Shared    Mode = "pg_advisory_xact_lock_shared"
	Exclusive Mode = "pg_advisory_xact_lock"
)

// Lock holds some names of one kind until tx ends. Its later statements see all that an earlier holder has changed.
func (d *DB) Lock(ctx context.Context, tx *sql.Tx, mode Mode, kind string, names ...string) error {
	keys := make([]int64, len(names))
	for i, name := range names {
		keys[i] = d.lockKey(kind, name)
	}
	slices.Sort(keys) // so that no two transactions wait for each other
	for _, key := range slices.Compact(keys) {
		if _, err := tx.ExecContext(ctx, `SELECT `+string(mode)+`($1)`, key); err != nil {
			return err
		}
	}
	return nil
}

// lockKey must stay the same in every release that may share a database with this one.
func (d *DB) lockKey(kind, name string) int64 {
	sum := func(text string) int64 {
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(text)) // it never fails
		return int64(hash.Sum32())
	}
	return sum(d.schema+"/"+kind)*locksPerKind + sum(name)%locksPerKind
}
