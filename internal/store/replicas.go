package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// ErrEvicted refuses every change of a replica that the others have given up on.
var ErrEvicted = fmt.Errorf("%w: the other replicas have taken this one's projects over", ErrUnavailable)

// Replica is the record of one run of a cluster's server.
type Replica struct {
	ID, Address string
	// Beats grows for as long as it lives.
	Beats int64
	// Silent has the IDs of the nodes that it has not heard from in time.
	Silent []string
}

func (r *Replica) columns() []any { return []any{&r.ID, &r.Address, &r.Beats, document{&r.Silent}} }

// Enlist records this process as a replica, in place of any at its address, or with alone of all. From then on it can change nothing
// once that record is gone. It comes before any concurrent use.
func (s *Store) Enlist(ctx context.Context, r Replica, alone bool) error {
	err := s.write(ctx, func(tx transaction) error {
		return errors.Join(
			tx.exec(`DELETE FROM replicas WHERE address = $1 OR $2`, r.Address, alone),
			tx.exec(`INSERT INTO replicas (id, address, beats, silent) VALUES ($1, $2, $3, $4)`, r.columns()...),
		)
	})
	s.replica = r.ID
	return err
}

// fenced holds the replica's row through a change, so that an eviction comes wholly before or after it.
func (s *Store) fenced(change func(transaction) error) func(transaction) error {
	if s.replica == "" {
		return change
	}
	statement := `SELECT id FROM replicas WHERE id = $1`
	if s.db.postgres != nil {
		statement += ` FOR KEY SHARE`
	}
	return func(tx transaction) error {
		if err := tx.QueryRowContext(tx.ctx, statement, s.replica).Scan(new(string)); errors.Is(err, sql.ErrNoRows) {
			return ErrEvicted
		} else if err != nil {
			return err
		}
		return change(tx)
	}
}

// Beat says that this replica lives, and returns all that have a record.
func (s *Store) Beat(ctx context.Context, silent []string) ([]Replica, error) {
	if err := s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE replicas SET beats = beats + 1, silent = $2 WHERE id = $1`, s.replica, document{&silent})
	}); err != nil {
		return nil, err
	}
	return query(ctx, s, (*Replica).columns, `SELECT id, address, beats, silent FROM replicas ORDER BY id`)
}

// Evict removes a replica, which may be this one. It returns once none of that one's changes can be made any more.
func (s *Store) Evict(ctx context.Context, id string) error {
	remove := func(tx transaction) error { return tx.exec(`DELETE FROM replicas WHERE id = $1`, id) }
	if id >= s.replica {
		return s.write(ctx, remove)
	}
	// The two rows are taken in the order of their IDs, or replicas that evict each other would deadlock.
	return s.writeUnfenced(ctx, func(tx transaction) error {
		if err := remove(tx); err != nil {
			return err
		}
		return s.fenced(func(transaction) error { return nil })(tx)
	})
}

// Steward is the replica that acts for a project.
type Steward struct {
	ReplicaID, Address string
	// Term is higher than that of any earlier one.
	Term int64
}

const selectSteward = `SELECT r.id, r.address, s.term FROM stewards s JOIN replicas r ON r.id = s.replica_id WHERE s.project_id = $1`

// StewardOf returns a project's, which becomes this replica if there is none.
func (s *Store) StewardOf(ctx context.Context, projectID string) (found Steward, err error) {
	scan := func(row *sql.Row) error { return row.Scan(&found.ReplicaID, &found.Address, &found.Term) }
	if err := scan(s.db.QueryRowContext(ctx, selectSteward, projectID)); !errors.Is(err, sql.ErrNoRows) {
		return found, err
	}
	err = s.writeLocked(ctx, projectLock, projectID, func(tx transaction) error {
		if err := scan(tx.QueryRowContext(tx.ctx, selectSteward, projectID)); !errors.Is(err, sql.ErrNoRows) {
			return err
		} else if err := tx.requireProject(projectID); err != nil {
			return err
		}
		found = Steward{ReplicaID: s.replica}
		return tx.QueryRowContext(tx.ctx, `INSERT INTO stewards (project_id, replica_id, term) VALUES ($1, $2, 1)
			ON CONFLICT (project_id) DO UPDATE SET replica_id = $2, term = stewards.term + 1 RETURNING term`, projectID, s.replica).Scan(&found.Term)
	})
	return found, err
}

// Unattended returns the IDs of the projects that have no steward.
func (s *Store) Unattended(ctx context.Context) ([]string, error) {
	return query(ctx, s, oneText, `SELECT id FROM projects p
		WHERE NOT EXISTS (SELECT 1 FROM stewards s JOIN replicas r ON r.id = s.replica_id WHERE s.project_id = p.id)`)
}
