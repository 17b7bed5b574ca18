package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// Snapshot is the record of one, which is made before its files and outlasts them.
type Snapshot struct {
	ID, ProjectID, SandboxID, Label string
	// Settings are its sandbox's.
	Settings
	// Kept is false until it is whole, once it has been deleted, and for a fork's. It then lasts only while an operation names it.
	Kept      bool
	CreatedAt time.Time
}

// NewSandbox is a record, and the operation that creates it.
type NewSandbox struct {
	Sandbox
	Create Operation
}

const snapshotColumns = `id, project_id, sandbox_id, label, settings, kept, created_at`

func (s *Snapshot) columns() []any {
	return []any{&s.ID, &s.ProjectID, &s.SandboxID, &s.Label, document{&s.Settings}, &s.Kept, moment{&s.CreatedAt}}
}

// AddSnapshot records one with the operation that takes it, and any sandboxes that are to be made from it. It fails with
// ErrKeyTaken if key is.
func (s *Store) AddSnapshot(ctx context.Context, snapshot Snapshot, take Operation, copies []NewSandbox, key *Key) error {
	return s.write(ctx, func(tx transaction) error {
		if err := errors.Join(tx.claim(key, take.ID), tx.requireSandbox(snapshot.SandboxID)); err != nil {
			return err
		}
		err := errors.Join(
			tx.exec(`INSERT INTO snapshots (`+snapshotColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7)`, snapshot.columns()...),
			tx.addOperation(take),
		)
		for i := 0; i < len(copies) && err == nil; i++ {
			err = tx.addSandbox(copies[i])
		}
		return err
	})
}

// FinishSnapshot is for one that has become whole.
func (s *Store) FinishSnapshot(ctx context.Context, id string, settings Settings, kept bool) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE snapshots SET settings = $2, kept = $3 WHERE id = $1`, id, document{&settings}, kept)
	})
}

// DropSnapshot leaves one to the operations that still name it, and records any events.
func (s *Store) DropSnapshot(ctx context.Context, id string, events ...apiv1.WebhookEvent) error {
	return s.writeWith(ctx, events, func(tx transaction) error {
		if err := tx.lock(snapshotLock, id); err != nil {
			return err
		} else if err := tx.requireSnapshot(id); err != nil {
			return err
		}
		return tx.exec(`UPDATE snapshots SET kept = FALSE WHERE id = $1`, id)
	})
}

// RemoveSnapshot forgets one.
func (s *Store) RemoveSnapshot(ctx context.Context, id string) error {
	return s.write(ctx, func(tx transaction) error { return tx.exec(`DELETE FROM snapshots WHERE id = $1`, id) })
}

// Snapshot returns one that is kept.
func (s *Store) Snapshot(ctx context.Context, id string) (snapshot Snapshot, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+snapshotColumns+` FROM snapshots WHERE id = $1 AND kept`, id).Scan(snapshot.columns()...)
	return snapshot, found(err, "snapshot", id)
}

// SnapshotSettings returns those of one, kept or not.
func (s *Store) SnapshotSettings(ctx context.Context, id string) (settings Settings, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT settings FROM snapshots WHERE id = $1`, id).Scan(document{&settings})
	return settings, found(err, "snapshot", id)
}

// SnapshotFilter has "" for what is not to match.
type SnapshotFilter struct{ SandboxID, Label, BeforeID string }

// Snapshots returns those of a project's that are kept, newest first.
func (s *Store) Snapshots(ctx context.Context, projectID string, filter SnapshotFilter, limit int) ([]Snapshot, error) {
	statement, args := `SELECT `+snapshotColumns+` FROM snapshots WHERE kept = TRUE AND project_id = $2`, []any{limit, projectID}
	for _, condition := range [][2]string{{"sandbox_id =", filter.SandboxID}, {"label =", filter.Label}, {"id <", filter.BeforeID}} {
		if condition[1] != "" {
			args = append(args, condition[1])
			statement += fmt.Sprintf(` AND %s $%d`, condition[0], len(args))
		}
	}
	return query(ctx, s, (*Snapshot).columns, statement+` ORDER BY id DESC LIMIT $1`, args...)
}

// UnusedSnapshots returns the IDs of those that are not kept, and that no operation is waiting to use. None of them can come to be either.
// A replica gets only its own projects'.
func (s *Store) UnusedSnapshots(ctx context.Context) ([]string, error) {
	return query(ctx, s, oneText, `SELECT id FROM snapshots WHERE kept = FALSE AND id NOT IN (SELECT snapshot_id FROM operations WHERE completed_at = 0)
		AND ($1 = '' OR project_id NOT IN (SELECT project_id FROM stewards WHERE replica_id <> $1))`, s.replica)
}

// requireSnapshot lets "" pass.
func (tx transaction) requireSnapshot(id string) error {
	if id == "" {
		return nil
	} else if err := tx.share(snapshotLock, id); err != nil {
		return err
	}
	return found(tx.QueryRowContext(tx.ctx, `SELECT id FROM snapshots WHERE id = $1 AND kept`, id).Scan(&id), "snapshot", id)
}
