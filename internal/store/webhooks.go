package store

import (
	"context"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Webhook is the record of one. Package secret opens what is sealed.
type Webhook struct {
	// TokenID is empty for the admin token, and SandboxID for all of the project's.
	ID, ProjectID, TokenID, SandboxID string
	URL                               string
	// Events is empty for all.
	Events   []apiv1.WebhookEventType
	Disabled bool
	// OldSealed is the secret before the last rotation.
	Sealed, OldSealed string
	// These count its deliveries: all that there have been, those that wait, and those that a full backlog has lost.
	LastSeq, Pending, Dropped           int64
	OverlapEndsAt, CreatedAt, UpdatedAt time.Time
}

const webhookColumns = `id, project_id, token_id, sandbox_id, url, events, disabled, sealed, old_sealed, overlap_ends_at,
	last_seq, pending, dropped, created_at, updated_at`

func (w *Webhook) columns() []any {
	return []any{
		&w.ID, &w.ProjectID, &w.TokenID, &w.SandboxID, &w.URL, document{&w.Events}, &w.Disabled, &w.Sealed, &w.OldSealed, moment{&w.OverlapEndsAt},
		&w.LastSeq, &w.Pending, &w.Dropped, moment{&w.CreatedAt}, moment{&w.UpdatedAt},
	}
}

// ErrTooManyWebhooks means that nothing was recorded.
var ErrTooManyWebhooks = errors.New("the project has too many webhooks")

// AddWebhook records one, unless its project has most.
func (s *Store) AddWebhook(ctx context.Context, w Webhook, most int) error {
	return s.writeLocked(ctx, projectLock, w.ProjectID, func(tx transaction) error {
		var count int
		if err := tx.requireProject(w.ProjectID); err != nil {
			return err
		} else if err := tx.QueryRowContext(tx.ctx, `SELECT COUNT(*) FROM webhooks WHERE project_id = $1`, w.ProjectID).Scan(&count); err != nil {
			return err
		} else if count >= most {
			return ErrTooManyWebhooks
		}
		return tx.exec(`INSERT INTO webhooks (`+webhookColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)`,
			w.columns()...)
	})
}

// Webhook returns one record.
func (s *Store) Webhook(ctx context.Context, id string) (w Webhook, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+webhookColumns+` FROM webhooks WHERE id = $1`, id).Scan(w.columns()...)
	return w, found(err, "webhook", id)
}

// Webhooks returns a project's whose IDs sort after one.
func (s *Store) Webhooks(ctx context.Context, projectID, afterID string) ([]Webhook, error) {
	return query(ctx, s, (*Webhook).columns, `SELECT `+webhookColumns+` FROM webhooks WHERE project_id = $1 AND id > $2 ORDER BY id`, projectID, afterID)
}

// ChangeWebhook has edit change the settings and secrets of one as it now is, and returns the result. edit must not block.
func (s *Store) ChangeWebhook(ctx context.Context, id string, edit func(*Webhook)) (w Webhook, err error) {
	err = s.write(ctx, func(tx transaction) error {
		// A write first, which holds the row against other servers.
		err := tx.QueryRowContext(tx.ctx, `UPDATE webhooks SET updated_at = $2 WHERE id = $1 RETURNING `+webhookColumns, id, moment{new(Now())}).
			Scan(w.columns()...)
		if err != nil {
			return found(err, "webhook", id)
		}
		edit(&w)
		return tx.exec(`UPDATE webhooks SET token_id = $2, url = $3, events = $4, disabled = $5, sealed = $6, old_sealed = $7, overlap_ends_at = $8
			WHERE id = $1`, id, w.TokenID, w.URL, document{&w.Events}, w.Disabled, w.Sealed, w.OldSealed, moment{&w.OverlapEndsAt})
	})
	return w, err
}

// RemoveWebhook forgets one with its deliveries, if it is there.
func (s *Store) RemoveWebhook(ctx context.Context, id string) error {
	return s.writeLocked(ctx, webhookLock, id, func(tx transaction) error {
		return errors.Join(tx.exec(`DELETE FROM webhooks WHERE id = $1`, id), tx.exec(`DELETE FROM webhook_deliveries WHERE webhook_id = $1`, id))
	})
}

func (tx transaction) removeWebhooksOf(projectID string) error {
	ids, err := queryIn(tx.ctx, tx, func(id *string) []any { return []any{id} }, `SELECT id FROM webhooks WHERE project_id = $1`, projectID)
	return errors.Join(
		err, tx.lock(webhookLock, ids...),
		tx.exec(`DELETE FROM webhook_deliveries WHERE webhook_id IN (SELECT id FROM webhooks WHERE project_id = $1)`, projectID),
		tx.exec(`DELETE FROM webhooks WHERE project_id = $1`, projectID),
	)
}
