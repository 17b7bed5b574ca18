package store

import (
	"context"
	"database/sql"
	"errors"
)

// ErrKeyTaken means that another request has the idempotency key, and that nothing was recorded.
var ErrKeyTaken = errors.New("the idempotency key is taken")

// Key is an idempotency key, and the request that it came with.
type Key struct{ Hash, Fingerprint string }

func (tx transaction) claim(key *Key, resourceID string) error {
	if key == nil {
		return nil
	}
	err := tx.QueryRowContext(tx.ctx,
		`INSERT INTO idempotency_keys (hash, fingerprint, resource_id, created_at) VALUES ($1, $2, $3, $4)
		ON CONFLICT DO NOTHING RETURNING resource_id`,
		key.Hash, key.Fingerprint, resourceID, moment{new(Now())}).Scan(&resourceID)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrKeyTaken
	}
	return err
}

// RecallKey returns the request that claimed a key, and the operation or command that it made. Both are empty if none did.
func (s *Store) RecallKey(ctx context.Context, hash string) (fingerprint, resourceID string, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT fingerprint, resource_id FROM idempotency_keys WHERE hash = $1`, hash).
		Scan(&fingerprint, &resourceID)
	if errors.Is(err, sql.ErrNoRows) {
		return "", "", nil
	}
	return fingerprint, resourceID, err
}
