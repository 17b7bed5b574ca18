package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// Volume is the record of one, which is made before its image and outlasts it.
type Volume struct {
	ID, ProjectID, Name string
	SizeMiB             int
	// Runtime is the one that it was made for.
	Runtime runtime.Kind
	// Kept is false until it is whole, and once it is being deleted.
	Kept      bool
	CreatedAt time.Time
}

// VolumeMount is one of a sandbox's volumes. The JSON is a stored format.
type VolumeMount struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	SizeMiB  int    `json:"size_mib"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

const volumeColumns = `id, project_id, name, size_mib, runtime, kept, created_at`

func (v *Volume) columns() []any {
	return []any{&v.ID, &v.ProjectID, &v.Name, &v.SizeMiB, document{&v.Runtime}, &v.Kept, moment{&v.CreatedAt}}
}

// AddVolume records one whose name is free.
func (s *Store) AddVolume(ctx context.Context, v Volume) error {
	return s.write(ctx, func(tx transaction) error {
		if err := tx.requireProject(v.ProjectID); err != nil {
			return err
		}
		err := tx.QueryRowContext(tx.ctx, `INSERT INTO volumes (`+volumeColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7)
			ON CONFLICT DO NOTHING RETURNING id`, v.columns()...).Scan(&v.ID)
		if errors.Is(err, sql.ErrNoRows) {
			return errs.New(errs.Conflict, "there is a volume %s already", v.Name).With("field", "name")
		}
		return err
	})
}

// KeepVolume sets a record's Kept.
func (s *Store) KeepVolume(ctx context.Context, id string, kept bool) error {
	return s.write(ctx, func(tx transaction) error { return tx.exec(`UPDATE volumes SET kept = $2 WHERE id = $1`, id, kept) })
}

// RemoveVolume forgets one, if it is there.
func (s *Store) RemoveVolume(ctx context.Context, id string) error {
	return s.write(ctx, func(tx transaction) error { return tx.exec(`DELETE FROM volumes WHERE id = $1`, id) })
}

// Volume returns a project's that is kept, and has that name or ID. No name has the form of an ID.
func (s *Store) Volume(ctx context.Context, projectID, nameOrID string) (v Volume, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+volumeColumns+` FROM volumes WHERE project_id = $1 AND (name = $2 OR id = $2) AND kept`, projectID, nameOrID).
		Scan(v.columns()...)
	return v, found(err, "volume", nameOrID)
}

// Volumes returns a project's that are kept, and whose names sort after one.
func (s *Store) Volumes(ctx context.Context, projectID, afterName string, limit int) ([]Volume, error) {
	return query(ctx, s, (*Volume).columns,
		`SELECT `+volumeColumns+` FROM volumes WHERE project_id = $1 AND name > $2 AND kept ORDER BY name LIMIT $3`, projectID, afterName, limit)
}
