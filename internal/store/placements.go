package store

import (
	"cmp"
	"context"
	"errors"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Holds says how a node's files of a sandbox or a snapshot compare with the bucket's.
type Holds string

// What a node may hold.
const (
	HoldsNothing Holds = "nothing"
	HoldsSame    Holds = "same"
	HoldsNewer   Holds = "newer" // it alone has the truth, and may run it
)

// Placement gives a sandbox or a snapshot to a node, or with no NodeID to none.
type Placement struct {
	ID, ProjectID, NodeID string
	Holds                 Holds
}

// ErrNodeReturned refuses to take a sandbox from a node that may run it.
var ErrNodeReturned = errs.New(errs.Conflict, "the sandbox's node has returned, and has it as it was: wake it again").With("reason", "node_returned")

var errNodeRemoved = errs.New(errs.Unavailable, "the node that was chosen has just been removed: try again").With("reason", "no_node")

const (
	placementColumns = `id, project_id, node_id, holds`
	fromHeld         = `FROM placements p JOIN sandboxes s ON s.id = p.id WHERE p.node_id = $1`
	countHeld        = `SELECT COUNT(*) ` + fromHeld
)

func (p *Placement) columns() []any { return []any{&p.ID, &p.ProjectID, &p.NodeID, &p.Holds} }

// Place records one, in place of any with its ID. It lets no node run a sandbox once that node has been removed: nobody would wait for it to stop.
func (s *Store) Place(ctx context.Context, p Placement) error {
	return s.write(ctx, func(tx transaction) error {
		if p.NodeID != "" && p.Holds == HoldsNewer {
			if err := tx.share(nodeLock, p.NodeID); err != nil {
				return err
			} else if known, err := queryIn(tx.ctx, tx, oneText, `SELECT id FROM nodes WHERE id = $1`, p.NodeID); err != nil || len(known) == 0 {
				return cmp.Or[error](err, errNodeRemoved)
			}
		}
		return tx.place(p)
	})
}

func (tx transaction) place(p Placement) error {
	return tx.exec(`INSERT INTO placements (`+placementColumns+`) VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET node_id = $3, holds = $4`, p.columns()...)
}

// Seize is Place for a sandbox that another node was running. It fails with ErrNodeReturned unless that one is fenced.
func (s *Store) Seize(ctx context.Context, fromNode string, p Placement) error {
	return s.writeLocked(ctx, nodeLock, fromNode, func(tx transaction) error {
		if standing, err := tx.standing(fromNode); err != nil {
			return err
		} else if standing != Fenced {
			return ErrNodeReturned
		}
		return tx.place(p)
	})
}

// Unplace forgets one, if it is there, and drops bundles with it.
func (s *Store) Unplace(ctx context.Context, id string, bundles ...string) error {
	return s.write(ctx, func(tx transaction) error {
		return errors.Join(tx.dropBundles(bundles), tx.exec(`DELETE FROM placements WHERE id = $1`, id))
	})
}

// Placement returns one.
func (s *Store) Placement(ctx context.Context, id string) (p Placement, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+placementColumns+` FROM placements WHERE id = $1`, id).Scan(p.columns()...)
	return p, found(err, "placement", id)
}

// PlacedSandbox is a record, and what its node has of it.
type PlacedSandbox struct {
	Sandbox
	Holds Holds
}

// SandboxesOn returns all that are placed on a node.
func (s *Store) SandboxesOn(ctx context.Context, nodeID string) ([]PlacedSandbox, error) {
	return query(ctx, s, func(p *PlacedSandbox) []any { return append(p.columns(), &p.Holds) },
		`SELECT `+sandboxColumns+`, holds FROM sandboxes JOIN (SELECT id AS placed, holds FROM placements WHERE node_id = $1) p ON placed = id`, nodeID)
}

// SandboxIDsOn is SandboxesOn, with nothing of the records but their IDs.
func (s *Store) SandboxIDsOn(ctx context.Context, nodeID string) ([]PlacedSandbox, error) {
	return query(ctx, s, func(p *PlacedSandbox) []any { return []any{&p.ID, &p.Holds} }, `SELECT p.id, p.holds `+fromHeld, nodeID)
}

// CountOn counts them.
func (s *Store) CountOn(ctx context.Context, nodeID string) (count int, err error) {
	err = s.db.QueryRowContext(ctx, countHeld, nodeID).Scan(&count)
	return count, err
}

// SnapshotsOnlyOn returns the IDs of those that a node alone has.
func (s *Store) SnapshotsOnlyOn(ctx context.Context, nodeID string) ([]string, error) {
	return query(ctx, s, oneText, `SELECT p.id FROM placements p JOIN snapshots s ON s.id = p.id WHERE p.node_id = $1 AND p.holds = $2`, nodeID, HoldsNewer)
}

// CountStates counts all projects' sandboxes.
func (s *Store) CountStates(ctx context.Context) (map[string]int, error) {
	type count struct {
		state string
		count int
	}
	counts, err := query(ctx, s, func(c *count) []any { return []any{&c.state, &c.count} }, `SELECT state, COUNT(*) FROM sandboxes GROUP BY state`)
	byState := map[string]int{}
	for _, c := range counts {
		byState[c.state] = c.count
	}
	return byState, err
}
