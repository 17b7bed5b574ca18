package store

import (
	"context"
	"errors"
	"time"
)

// SignIn is a link to the console, or the session that it became.
type SignIn struct {
	Hash, ProjectID string
	// TokenID is empty for the admin token. SecretHash is of the secret that it stands for.
	TokenID, SecretHash string
	ExpiresAt           time.Time
}

const signInColumns = `hash, project_id, token_id, secret_hash, expires_at`

func (s *SignIn) columns() []any {
	return []any{&s.Hash, &s.ProjectID, &s.TokenID, &s.SecretHash, moment{&s.ExpiresAt}}
}

// AddSignIn leaves its token with no more than limit, by removing those that end first.
func (s *Store) AddSignIn(ctx context.Context, signIn SignIn, limit int) error {
	return s.writeLocked(ctx, signInLock, signIn.TokenID, func(tx transaction) error {
		return errors.Join(
			tx.exec(`DELETE FROM sign_ins WHERE token_id = $1 AND hash NOT IN
				(SELECT hash FROM sign_ins WHERE token_id = $1 ORDER BY expires_at DESC LIMIT $2)`, signIn.TokenID, limit-1),
			tx.exec(`INSERT INTO sign_ins (`+signInColumns+`) VALUES ($1, $2, $3, $4, $5)`, signIn.columns()...),
		)
	})
}

// SignIn returns one, even if it has expired.
func (s *Store) SignIn(ctx context.Context, hash string) (signIn SignIn, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+signInColumns+` FROM sign_ins WHERE hash = $1`, hash).Scan(signIn.columns()...)
	return signIn, found(err, "sign-in", "of that secret")
}

// ReplaceSignIn gives one another secret and expiry. Of several calls for the same one, all but the first fail.
func (s *Store) ReplaceSignIn(ctx context.Context, oldHash string, signIn SignIn) error {
	return s.write(ctx, func(tx transaction) error {
		return found(tx.QueryRowContext(tx.ctx, `UPDATE sign_ins SET hash = $2, expires_at = $3 WHERE hash = $1 RETURNING hash`,
			oldHash, signIn.Hash, moment{&signIn.ExpiresAt}).Scan(new(string)), "sign-in", "of that secret")
	})
}

// RemoveSignIn forgets one, if it is there.
func (s *Store) RemoveSignIn(ctx context.Context, hash string) error {
	return s.write(ctx, func(tx transaction) error { return tx.exec(`DELETE FROM sign_ins WHERE hash = $1`, hash) })
}
