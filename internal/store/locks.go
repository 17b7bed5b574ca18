package store

import (
	"context"

	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

// lockKind names what a lock guards. SQLite needs none, since it has one writer at a time. In PostgreSQL, a change that rests on
// what it has read takes the lock first.
//
// Lock order: an idempotency key's row, then these from first to last, each before the rows that it guards.
type lockKind string

const (
	projectLock  lockKind = "project"  // that it exists, and which tokens and webhooks it has
	sandboxLock  lockKind = "sandbox"  // that it exists
	snapshotLock lockKind = "snapshot" // that it is kept
	webhookLock  lockKind = "webhook"  // that it exists, and its deliveries
	signInLock   lockKind = "sign-in"  // how many a token has
	chainLock    lockKind = "chain"    // where it ends
	documentLock lockKind = "document" // what it holds
	nodeLock     lockKind = "node"     // that it exists, and its standing
	bundleLock   lockKind = "bundle"   // its files
	digestLock   lockKind = "digest"   // whether any bundle has it
)

// share is for a change that needs what the lock guards to stay as it is.
func (tx transaction) share(kind lockKind, id string) error {
	if tx.db.postgres == nil {
		return nil
	}
	return tx.db.postgres.Lock(tx.ctx, tx.Tx, postgres.Shared, string(kind), id)
}

// lock is for a change to what the lock guards. It must come before any share of the same.
func (tx transaction) lock(kind lockKind, ids ...string) error {
	if tx.db.postgres == nil {
		return nil
	}
	return tx.db.postgres.Lock(tx.ctx, tx.Tx, postgres.Exclusive, string(kind), ids...)
}

// writeLocked is write for a change that holds one lock throughout.
func (s *Store) writeLocked(ctx context.Context, kind lockKind, id string, change func(transaction) error) error {
	return s.write(ctx, func(tx transaction) error {
		if err := tx.lock(kind, id); err != nil {
			return err
		}
		return change(tx)
	})
}
