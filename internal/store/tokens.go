package store

import "context"

// SetToken gives a named token a new hash.
func (s *Store) SetToken(ctx context.Context, name, hash string) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`INSERT INTO tokens (name, hash, created_at) VALUES ($1, $2, $3)
			ON CONFLICT (name) DO UPDATE SET hash = $2, created_at = $3 WHERE tokens.hash <> $2`,
			name, hash, moment{new(Now())})
	})
}

// HasToken reports whether any token has that hash.
func (s *Store) HasToken(ctx context.Context, hash string) (has bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM tokens WHERE hash = $1)`, hash).Scan(&has)
	return has, err
}
