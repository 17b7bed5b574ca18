package store

import (
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Secret is the record of one. Package secret opens what is sealed.
type Secret struct {
	ID, ProjectID, Name, Sealed string
	CreatedAt, UpdatedAt        time.Time
	// Version counts the values that it has had.
	Version  int
	Metadata map[string]string
}

const secretColumns = `id, name, sealed, created_at, updated_at, project_id, version, metadata`

func (s *Secret) columns() []any {
	return []any{&s.ID, &s.Name, &s.Sealed, moment{&s.CreatedAt}, moment{&s.UpdatedAt}, &s.ProjectID, &s.Version, document{&s.Metadata}}
}

// SetSecret adds one, or gives a new value, and any metadata, to the one with its name. It returns what is now stored. With
// onlyNew it fails in that case.
func (s *Store) SetSecret(ctx context.Context, secret Secret, onlyNew bool) (stored Secret, err error) {
	err = s.write(ctx, func(tx transaction) error {
		if err := tx.requireProject(secret.ProjectID); err != nil {
			return err
		}
		err := tx.QueryRowContext(tx.ctx, `INSERT INTO secrets (`+secretColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
			ON CONFLICT (project_id, name) DO UPDATE
			SET sealed = $3, updated_at = $5, version = secrets.version + 1, metadata = COALESCE(NULLIF($8, 'null'), secrets.metadata)
			RETURNING `+secretColumns, secret.columns()...).Scan(stored.columns()...)
		if err == nil && onlyNew && stored.ID != secret.ID {
			return errs.New(errs.Conflict, "there is a secret %s already", secret.Name)
		}
		return err
	})
	return stored, err
}

// Secret returns a project's record with that name or ID. No name has the form of an ID.
func (s *Store) Secret(ctx context.Context, projectID, nameOrID string) (secret Secret, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+secretColumns+` FROM secrets WHERE project_id = $1 AND (name = $2 OR id = $2)`, projectID, nameOrID).
		Scan(secret.columns()...)
	return secret, found(err, "secret", nameOrID)
}

// Secrets returns a project's whose names sort after one.
func (s *Store) Secrets(ctx context.Context, projectID, afterName string, limit int) ([]Secret, error) {
	return query(ctx, s, (*Secret).columns,
		`SELECT `+secretColumns+` FROM secrets WHERE project_id = $1 AND name > $2 ORDER BY name LIMIT $3`, projectID, afterName, limit)
}

// RemoveSecret forgets one, if it is there.
func (s *Store) RemoveSecret(ctx context.Context, id string) error {
	return s.write(ctx, func(tx transaction) error { return tx.exec(`DELETE FROM secrets WHERE id = $1`, id) })
}
