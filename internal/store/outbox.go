package store

import (
	"context"
	"errors"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// maxBacklog is how many deliveries may wait for one webhook. docs/webhooks.md gives it.
const maxBacklog = 10_000

// skippedByRestore is more events than a webhook has between a backup and its restore. docs/backup.md gives it.
const skippedByRestore = 1_000_000_000

// WatchDeliveries has added called after each commit that adds one. It comes before any write, and added must not block.
func (s *Store) WatchDeliveries(added func()) { s.deliveryAdded = added }

// writeWith is write, and in the same transaction adds a delivery for each webhook that takes one of the events.
func (s *Store) writeWith(ctx context.Context, events []apiv1.WebhookEvent, change func(transaction) error) error {
	var added bool
	err := s.write(ctx, func(tx transaction) (err error) {
		if err := change(tx); err != nil {
			return err
		}
		takers := make([][]string, len(events))
		for i, event := range events {
			if takers[i], err = tx.webhooksFor(event); err != nil {
				return err
			}
		}
		if err := tx.lock(webhookLock, slices.Concat(takers...)...); err != nil {
			return err
		}
		for i, event := range events {
			for _, id := range takers[i] {
				// It may have been removed before the lock was had.
				if _, err := tx.addDelivery(id, event); err != nil && !errors.Is(err, errs.NotFound) {
					return err
				}
				added = true
			}
		}
		return nil
	})
	if added {
		s.announceDelivery()
	}
	return err
}

// AddDelivery is for an event that comes of no change, and that is for one webhook. It returns the delivery's number.
func (s *Store) AddDelivery(ctx context.Context, webhookID string, event apiv1.WebhookEvent) (seq int64, err error) {
	defer s.announceDelivery()
	err = s.writeLocked(ctx, webhookLock, webhookID, func(tx transaction) error {
		seq, err = tx.addDelivery(webhookID, event)
		return err
	})
	return seq, err
}

// SkipSequences is for a backup's copy. The original numbers its events on, and a receiver ignores a lower number than it has had.
func (s *Store) SkipSequences(ctx context.Context) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE webhooks SET last_seq = last_seq + $1`, skippedByRestore)
	})
}

func (s *Store) announceDelivery() {
	if s.deliveryAdded != nil {
		s.deliveryAdded()
	}
}

// webhooksFor is all that an event costs a project with none. It leaves out those whose tokens have ended.
func (tx transaction) webhooksFor(event apiv1.WebhookEvent) (ids []string, _ error) {
	rows, err := tx.QueryContext(tx.ctx, `SELECT id, events FROM webhooks w WHERE project_id = $1 AND NOT disabled AND sandbox_id IN ('', $2)
		AND (token_id = '' OR EXISTS (SELECT 1 FROM project_tokens t WHERE t.id = w.token_id AND t.revoked_at = 0 AND t.expires_at > $3))
		ORDER BY id`, event.Data.ProjectID, event.Data.SandboxID, moment{&event.Timestamp})
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var w Webhook
		if err := rows.Scan(&w.ID, document{&w.Events}); err != nil {
			return nil, err
		} else if len(w.Events) == 0 || slices.Contains(w.Events, event.Type) {
			ids = append(ids, w.ID)
		}
	}
	return ids, rows.Err()
}

// addDelivery makes room by dropping the oldest that waits. To refuse the newest would keep a receiver that has come back from
// hearing anything until its retries fall due.
func (tx transaction) addDelivery(webhookID string, event apiv1.WebhookEvent) (seq int64, err error) {
	var pending int
	err = tx.QueryRowContext(tx.ctx, `UPDATE webhooks SET last_seq = last_seq + 1, pending = pending + 1 WHERE id = $1 RETURNING last_seq, pending`,
		webhookID).Scan(&event.Sequence, &pending)
	if err == nil && pending > maxBacklog {
		err = errors.Join(
			tx.exec(`DELETE FROM webhook_deliveries WHERE webhook_id = $1
				AND seq = (SELECT seq FROM webhook_deliveries WHERE webhook_id = $1 AND state = $2 ORDER BY seq LIMIT 1)`, webhookID, apiv1.DeliveryPending),
			tx.exec(`UPDATE webhooks SET pending = pending - 1, dropped = dropped + 1 WHERE id = $1`, webhookID),
		)
	}
	if err != nil {
		return 0, found(err, "webhook", webhookID)
	}
	return event.Sequence, tx.exec(`INSERT INTO webhook_deliveries
		(webhook_id, seq, sandbox_id, event, state, attempts, tried, claimed_by, due_at, updated_at) VALUES ($1, $2, $3, $4, $5, 'null', FALSE, '', $6, $6)`,
		webhookID, event.Sequence, event.Data.SandboxID, document{&event}, apiv1.DeliveryPending, moment{&event.Timestamp})
}
