package store

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// keptDeliveries is how many of a webhook's that have ended are kept, at most. docs/webhooks.md gives it.
const keptDeliveries = 1000

// Delivery is the record of one, which its webhook knows by the event's Sequence.
type Delivery struct {
	WebhookID string
	Event     apiv1.WebhookEvent
	State     apiv1.DeliveryState
	Attempts  []apiv1.WebhookAttempt
	// ClaimedBy is the server that is making an attempt, if any. DueAt is then when another may, and is zero after the last.
	ClaimedBy string
	DueAt     time.Time
}

const deliveryColumns = `webhook_id, event, state, attempts, claimed_by, due_at`

func (d *Delivery) columns() []any {
	return []any{&d.WebhookID, document{&d.Event}, &d.State, document{&d.Attempts}, &d.ClaimedBy, moment{&d.DueAt}}
}

// Delivery returns one record.
func (s *Store) Delivery(ctx context.Context, webhookID string, seq int64) (d Delivery, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+deliveryColumns+` FROM webhook_deliveries WHERE webhook_id = $1 AND seq = $2`, webhookID, seq).
		Scan(d.columns()...)
	return d, found(err, "delivery", strconv.FormatInt(seq, 10))
}

// Deliveries returns a webhook's whose numbers are below one, newest first. With a state it returns only those in it.
func (s *Store) Deliveries(ctx context.Context, webhookID string, state apiv1.DeliveryState, beforeSeq int64, limit int) ([]Delivery, error) {
	return query(ctx, s, (*Delivery).columns, `SELECT `+deliveryColumns+` FROM webhook_deliveries
		WHERE webhook_id = $1 AND (state = $2 OR $2 = '') AND seq < $3 ORDER BY seq DESC LIMIT $4`, webhookID, state, beforeSeq, limit)
}

// Backlog is a webhook's deliveries that have not ended, as of some time.
type Backlog struct {
	WebhookID string
	HasDue    bool
	// NextAt is when the first of the others falls due, or zero.
	NextAt time.Time
}

// Backlogs returns those that are not empty.
func (s *Store) Backlogs(ctx context.Context, now time.Time) ([]Backlog, error) {
	return query(ctx, s, func(b *Backlog) []any { return []any{&b.WebhookID, &b.HasDue, moment{&b.NextAt}} }, `SELECT id,
		EXISTS (SELECT 1 FROM webhook_deliveries WHERE webhook_id = w.id AND due_at > 0 AND due_at <= $1),
		(SELECT MIN(due_at) FROM webhook_deliveries WHERE webhook_id = w.id AND due_at > $1)
		FROM webhooks w WHERE pending > 0`, moment{&now})
}

// DueDeliveries returns a webhook's that have been due for longest. One is held back until each before it that is about the same
// sandbox has had an attempt.
func (s *Store) DueDeliveries(ctx context.Context, webhookID string, now time.Time, limit int) ([]Delivery, error) {
	return query(ctx, s, (*Delivery).columns, `SELECT `+deliveryColumns+` FROM webhook_deliveries d
		WHERE webhook_id = $1 AND due_at > 0 AND due_at <= $2
		AND NOT EXISTS (SELECT 1 FROM webhook_deliveries WHERE webhook_id = $1 AND sandbox_id = d.sandbox_id AND seq < d.seq AND NOT tried)
		ORDER BY due_at, seq LIMIT $3`, webhookID, moment{&now}, limit)
}

// HasUntriedDelivery reports whether any still lacks its first attempt.
func (s *Store) HasUntriedDelivery(ctx context.Context) (has bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM webhook_deliveries WHERE NOT tried)`).Scan(&has)
	return has, err
}

// ClaimDeliveries gives a server, until a time, those that nobody has claimed since they were read. It returns them as they now are.
func (s *Store) ClaimDeliveries(ctx context.Context, due []Delivery, server string, until time.Time) (claimed []Delivery, err error) {
	err = s.write(ctx, func(tx transaction) error {
		claimed = nil
		webhooks := make([]string, len(due))
		for i, d := range due {
			webhooks[i] = d.WebhookID
		}
		if err := tx.lock(webhookLock, webhooks...); err != nil {
			return err
		}
		for _, d := range due {
			won, err := tx.changes(`UPDATE webhook_deliveries SET claimed_by = $4, due_at = $5 WHERE webhook_id = $1 AND seq = $2 AND due_at = $3`,
				d.WebhookID, d.Event.Sequence, moment{&d.DueAt}, server, moment{&until})
			if err != nil {
				return err
			} else if d.ClaimedBy, d.DueAt = server, until; won {
				claimed = append(claimed, d)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return claimed, nil
}

// ReleaseDeliveries makes those that a server has claimed due at once.
func (s *Store) ReleaseDeliveries(ctx context.Context, server string) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE webhook_deliveries SET claimed_by = '', due_at = updated_at WHERE claimed_by = $1`, server)
	})
}

// SettleDelivery records what an attempt has made of one that was claimed. It does nothing if that claim has been lost.
func (s *Store) SettleDelivery(ctx context.Context, claimed, settled Delivery) error {
	return s.writeLocked(ctx, webhookLock, claimed.WebhookID, func(tx transaction) error {
		held, err := tx.changes(`UPDATE webhook_deliveries SET state = $5, attempts = $6, due_at = $7, updated_at = $8, tried = TRUE, claimed_by = ''
			WHERE webhook_id = $1 AND seq = $2 AND claimed_by = $3 AND due_at = $4`,
			claimed.WebhookID, claimed.Event.Sequence, claimed.ClaimedBy, moment{&claimed.DueAt},
			settled.State, document{&settled.Attempts}, moment{&settled.DueAt}, moment{new(Now())})
		if !held || settled.State == apiv1.DeliveryPending {
			return err
		}
		return errors.Join(
			tx.exec(`UPDATE webhooks SET pending = pending - 1 WHERE id = $1`, claimed.WebhookID),
			tx.exec(`DELETE FROM webhook_deliveries WHERE webhook_id = $1 AND due_at = 0
				AND seq <= (SELECT seq FROM webhook_deliveries WHERE webhook_id = $1 AND due_at = 0 ORDER BY seq DESC LIMIT 1 OFFSET $2)`,
				claimed.WebhookID, keptDeliveries),
		)
	})
}
