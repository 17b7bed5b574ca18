package store

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// SetAdminToken gives the admin token a new hash.
func (s *Store) SetAdminToken(ctx context.Context, hash string) error {
	return s.write(ctx, func(tx transaction) error {
		now := moment{new(Now())}
		return errors.Join(
			tx.exec(`INSERT INTO tokens (name, hash, created_at) VALUES ('admin', $1, $2)
				ON CONFLICT (name) DO UPDATE SET hash = $1, created_at = $2 WHERE tokens.hash <> $1`, hash, now),
			tx.exec(`UPDATE projects SET created_at = $2 WHERE id = $1 AND created_at = 0`, DefaultProject, now),
		)
	})
}

// IsAdminToken reports whether the admin token has that hash.
func (s *Store) IsAdminToken(ctx context.Context, hash string) (is bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM tokens WHERE hash = $1)`, hash).Scan(&is)
	return is, err
}

// Token is the record of a project's.
type Token struct {
	ID, ProjectID string
	// Lineage has the IDs of those that it derives from, and last its own, each with a / after it.
	Lineage string
	Name    string
	Grant   Grant
	// OldHash is that of the secret before the last rotation.
	Hash, OldHash                                  string
	OverlapEndsAt, CreatedAt, ExpiresAt, RevokedAt time.Time
}

// Ancestors returns the IDs of those that it derives from, its parent last.
func (t Token) Ancestors() []string {
	ids := strings.Split(t.Lineage, "/")
	return ids[:max(0, len(ids)-2)]
}

// Grant is what a token may do. A bound that has the zero value is none. The JSON is a stored format.
type Grant struct {
	Scopes    []apiv1.Scope   `json:"scopes"`
	Templates []string        `json:"templates,omitzero"`
	Secrets   []string        `json:"secrets,omitzero"`
	Volumes   []string        `json:"volumes,omitzero"`
	SandboxID string          `json:"sandbox_id,omitempty"`
	Size      runtime.Size    `json:"size,omitzero"`
	Egress    *egress.Ceiling `json:"egress,omitempty"`
}

const tokenColumns = `id, project_id, lineage, name, rights, hash, old_hash, overlap_ends_at, created_at, expires_at, revoked_at`

func (t *Token) columns() []any {
	return []any{
		&t.ID, &t.ProjectID, &t.Lineage, &t.Name, document{&t.Grant}, &t.Hash, &t.OldHash,
		moment{&t.OverlapEndsAt}, moment{&t.CreatedAt}, moment{&t.ExpiresAt}, moment{&t.RevokedAt},
	}
}

// ErrTooManyTokens means that nothing was recorded.
var ErrTooManyTokens = errors.New("the project has too many tokens")

// AddToken records one, unless its project has most that are active. One whose parent has just been revoked is not found.
func (s *Store) AddToken(ctx context.Context, t Token, most int) error {
	return s.writeLocked(ctx, projectLock, t.ProjectID, func(tx transaction) error {
		err := tx.requireProject(t.ProjectID)
		if ancestors := t.Ancestors(); err == nil && len(ancestors) > 0 {
			parent := ancestors[len(ancestors)-1]
			err = tx.QueryRowContext(tx.ctx, `SELECT id FROM project_tokens WHERE id = $1 AND revoked_at = 0`, parent).Scan(&parent)
			err = found(err, "token", parent)
		}
		var active int
		if err == nil {
			err = tx.QueryRowContext(tx.ctx, `SELECT COUNT(*) FROM project_tokens WHERE project_id = $1 AND revoked_at = 0 AND expires_at > $2`,
				t.ProjectID, moment{&t.CreatedAt}).Scan(&active)
		}
		if err != nil {
			return err
		} else if active >= most {
			return ErrTooManyTokens
		}
		return tx.exec(`INSERT INTO project_tokens (`+tokenColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`, t.columns()...)
	})
}

// Token returns one record.
func (s *Store) Token(ctx context.Context, id string) (t Token, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+tokenColumns+` FROM project_tokens WHERE id = $1`, id).Scan(t.columns()...)
	return t, found(err, "token", id)
}

// TokenByHash returns the one that has that hash, or had it before its last rotation.
func (s *Store) TokenByHash(ctx context.Context, hash string) (t Token, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+tokenColumns+` FROM project_tokens WHERE hash = $1 OR old_hash = $1`, hash).Scan(t.columns()...)
	return t, found(err, "token", "with that secret")
}

// Tokens returns a project's whose IDs sort after one, and whose lineage starts with the one that is given.
func (s *Store) Tokens(ctx context.Context, projectID, lineage, afterID string, limit int) ([]Token, error) {
	return query(ctx, s, (*Token).columns,
		`SELECT `+tokenColumns+` FROM project_tokens WHERE project_id = $1 AND `+startsWith(`lineage`, `$2`)+` AND id > $3 ORDER BY id LIMIT $4`,
		projectID, lineage, afterID, limit)
}

// RotateToken gives a token that still has the hash in t a new one. It reports whether it did.
func (s *Store) RotateToken(ctx context.Context, t Token, hash string, overlapEndsAt time.Time) (rotated bool, err error) {
	err = s.write(ctx, func(tx transaction) error {
		rotated, err = tx.changes(`UPDATE project_tokens SET old_hash = hash, hash = $3, overlap_ends_at = $4 WHERE id = $1 AND hash = $2`,
			t.ID, t.Hash, hash, moment{&overlapEndsAt})
		return err
	})
	return rotated, err
}

// RevokeToken ends a token, and all that derive from it.
func (s *Store) RevokeToken(ctx context.Context, t Token) error {
	return s.writeLocked(ctx, projectLock, t.ProjectID, func(tx transaction) error {
		return tx.exec(`UPDATE project_tokens SET revoked_at = $3 WHERE project_id = $1 AND `+startsWith(`lineage`, `$2`)+` AND revoked_at = 0`,
			t.ProjectID, t.Lineage, moment{new(Now())})
	})
}

// HasAdminToken reports whether one has ever been set.
func (s *Store) HasAdminToken(ctx context.Context) (has bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM tokens)`).Scan(&has)
	return has, err
}
