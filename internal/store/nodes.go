package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// Standing is how far a cluster has given up on a node.
type Standing string

// The standings, in order.
const (
	Admitted Standing = "admitted"
	Lost     Standing = "lost"
	Fenced   Standing = "fenced" // its leave to run sandboxes has surely run out
)

// Drain says who wants a node emptied.
type Drain string

// The drains.
const (
	NoDrain       Drain = ""
	DrainByAdmin  Drain = "admin"
	DrainByItself Drain = "itself" // until its next start
)

// NodeState is the part of a node's record that replicas read again and again.
type NodeState struct {
	ID string
	// Epoch counts its admissions.
	Epoch    int64
	Standing Standing
	Drain    Drain
}

// Node is the record of one.
type Node struct {
	NodeState
	NodeDescription
	JoinedAt time.Time
}

// NodeDescription is what a node said of itself when it was last admitted. The JSON is a stored format.
type NodeDescription struct {
	Name     string            `json:"name"`
	Labels   map[string]string `json:"labels,omitempty"`
	Version  string            `json:"version"`
	CPU      string            `json:"cpu"`
	Runtimes []runtime.Kind    `json:"runtimes"`
}

const nodeColumns = `id, epoch, standing, drain, description, joined_at`

func (n *NodeState) columns() []any { return []any{&n.ID, &n.Epoch, &n.Standing, &n.Drain} }

func (n *Node) columns() []any {
	return append(n.NodeState.columns(), document{&n.NodeDescription}, moment{&n.JoinedAt})
}

// AddNode records one that has joined.
func (s *Store) AddNode(ctx context.Context, n Node) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`INSERT INTO nodes (`+nodeColumns+`, name) VALUES ($1, $2, $3, $4, $5, $6, $7)`, append(n.columns(), n.Name)...)
	})
}

// Node returns the one with that ID or name. Of namesakes it is the newest that is not lost.
func (s *Store) Node(ctx context.Context, idOrName string) (n Node, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+nodeColumns+` FROM nodes WHERE id = $1`, idOrName).Scan(n.columns()...)
	if errors.Is(err, sql.ErrNoRows) {
		err = s.db.QueryRowContext(ctx, `SELECT `+nodeColumns+` FROM nodes WHERE name = $1 ORDER BY standing <> $2, id DESC LIMIT 1`, idOrName, Admitted).
			Scan(n.columns()...)
	}
	return n, found(err, "node", idOrName)
}

// Nodes returns those whose IDs sort after one.
func (s *Store) Nodes(ctx context.Context, afterID string, limit int) ([]Node, error) {
	return query(ctx, s, (*Node).columns, `SELECT `+nodeColumns+` FROM nodes WHERE id > $1 ORDER BY id LIMIT $2`, afterID, limit)
}

// NodeStates returns all nodes'.
func (s *Store) NodeStates(ctx context.Context) ([]NodeState, error) {
	return query(ctx, s, (*NodeState).columns, `SELECT id, epoch, standing, drain FROM nodes`)
}

// AdmitNode begins a node's next epoch. From then on no sandbox is taken from it on the ground that it was fenced.
func (s *Store) AdmitNode(ctx context.Context, id string, d NodeDescription) (n Node, wasLost bool, err error) {
	err = s.writeLocked(ctx, nodeLock, id, func(tx transaction) error {
		standing, err := tx.standing(id)
		if wasLost = standing != Admitted; err != nil {
			return err
		}
		return found(tx.QueryRowContext(tx.ctx, `UPDATE nodes SET epoch = epoch + 1, standing = $2, drain = COALESCE(NULLIF(drain, $3), ''), name = $4, description = $5
			WHERE id = $1 RETURNING `+nodeColumns, id, Admitted, DrainByItself, d.Name, document{&d}).Scan(n.columns()...), "node", id)
	})
	return n, wasLost, err
}

// standing takes a node that has been removed for a fenced one.
func (tx transaction) standing(id string) (standing Standing, err error) {
	if err = tx.QueryRowContext(tx.ctx, `SELECT standing FROM nodes WHERE id = $1`, id).Scan(&standing); errors.Is(err, sql.ErrNoRows) {
		return Fenced, nil
	}
	return standing, err
}

// DemoteNode gives a node that is still in that state another standing, and reports whether it did.
func (s *Store) DemoteNode(ctx context.Context, from NodeState, to Standing) (changed bool, err error) {
	err = s.writeLocked(ctx, nodeLock, from.ID, func(tx transaction) error {
		changed, err = tx.changes(`UPDATE nodes SET standing = $4 WHERE id = $1 AND epoch = $2 AND standing = $3`, from.ID, from.Epoch, from.Standing, to)
		return err
	})
	return changed, err
}

// SetDrain does not let a node's own wish replace the admin's.
func (s *Store) SetDrain(ctx context.Context, id string, drain Drain) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE nodes SET drain = $2 WHERE id = $1 AND (drain = '' OR $3)`, id, drain, drain != DrainByItself)
	})
}

// RemoveNode forgets one that is fenced, or has no sandbox.
func (s *Store) RemoveNode(ctx context.Context, id string) error {
	return s.writeLocked(ctx, nodeLock, id, func(tx transaction) error {
		var held int
		standing, err := tx.standing(id)
		switch err = errors.Join(err, tx.QueryRowContext(tx.ctx, countHeld, id).Scan(&held)); {
		case err != nil:
			return err
		case held > 0 && standing == Lost:
			return errs.New(errs.Conflict, "the node is lost, and its sandboxes may not have stopped yet: try again shortly").With("reason", "in_use")
		case held > 0 && standing == Admitted:
			return errs.New(errs.Conflict, "the node has sandboxes (%d): drain it first", held).With("reason", "in_use")
		}
		return tx.exec(`DELETE FROM nodes WHERE id = $1`, id)
	})
}
