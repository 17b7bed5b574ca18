package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// DefaultProject is both the ID and the name of the one that always exists.
const DefaultProject = "default"

// Project is the record of one. Its name may be given to another once it is deleted, and its ID never is.
type Project struct {
	ID, Name  string
	Quota     Quota
	CreatedAt time.Time
}

// Quota has 0 for what is not set. The JSON is a stored format.
type Quota struct {
	Sandboxes int `json:"sandboxes,omitempty"`
	VCPU      int `json:"vcpu,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`
	Snapshots int `json:"snapshots,omitempty"`

	RequestsPerSecond int `json:"requests_per_second,omitempty"`
}

const projectColumns = `id, name, quota, created_at`

func (p *Project) columns() []any {
	return []any{&p.ID, &p.Name, document{&p.Quota}, moment{&p.CreatedAt}}
}

// AddProject records one whose name is free.
func (s *Store) AddProject(ctx context.Context, p Project) error {
	return s.write(ctx, func(tx transaction) error {
		err := tx.QueryRowContext(tx.ctx, `INSERT INTO projects (`+projectColumns+`) VALUES ($1, $2, $3, $4)
			ON CONFLICT DO NOTHING RETURNING id`, p.columns()...).Scan(&p.ID)
		if errors.Is(err, sql.ErrNoRows) {
			return errs.New(errs.Conflict, "there is a project %s already", p.Name).With("field", "name")
		}
		return err
	})
}

// Project returns the record with that name or ID.
func (s *Store) Project(ctx context.Context, nameOrID string) (p Project, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+projectColumns+` FROM projects WHERE id = $1 OR name = $1`, nameOrID).Scan(p.columns()...)
	return p, found(err, "project", nameOrID)
}

// Projects returns those whose names sort after one.
func (s *Store) Projects(ctx context.Context, afterName string, limit int) ([]Project, error) {
	return query(ctx, s, (*Project).columns, `SELECT `+projectColumns+` FROM projects WHERE name > $1 ORDER BY name LIMIT $2`, afterName, limit)
}

// SetQuota replaces a project's.
func (s *Store) SetQuota(ctx context.Context, id string, quota Quota) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE projects SET quota = $2 WHERE id = $1`, id, document{&quota})
	})
}

// RemoveProject forgets one that has no sandbox, snapshot or volume, with its tokens, secrets and webhooks.
func (s *Store) RemoveProject(ctx context.Context, p Project) error {
	return s.writeLocked(ctx, projectLock, p.ID, func(tx transaction) error {
		for _, held := range [][2]string{{"sandboxes", "TRUE"}, {"snapshots", "kept"}, {"volumes", "TRUE"}} {
			var count int
			if err := tx.QueryRowContext(tx.ctx, `SELECT COUNT(*) FROM `+held[0]+` WHERE project_id = $1 AND `+held[1], p.ID).Scan(&count); err != nil {
				return err
			} else if count > 0 {
				return errs.New(errs.Conflict, "the project %s has %s (%d): delete those first", p.Name, held[0], count).With("reason", "in_use")
			}
		}
		return errors.Join(
			tx.exec(`DELETE FROM project_tokens WHERE project_id = $1`, p.ID),
			tx.exec(`DELETE FROM secrets WHERE project_id = $1`, p.ID),
			tx.removeWebhooksOf(p.ID),
			tx.exec(`DELETE FROM stewards WHERE project_id = $1`, p.ID),
			tx.exec(`DELETE FROM projects WHERE id = $1`, p.ID),
		)
	})
}

func (tx transaction) requireProject(id string) error {
	if err := tx.share(projectLock, id); err != nil {
		return err
	}
	return found(tx.QueryRowContext(tx.ctx, `SELECT id FROM projects WHERE id = $1`, id).Scan(&id), "project", id)
}
