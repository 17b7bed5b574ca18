package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// Action is what an operation does to a sandbox.
type Action string

// The actions.
const (
	Create  Action = "create"
	Pause   Action = "pause"
	Suspend Action = "suspend"
	Wake    Action = "wake"
	Start   Action = "start"
	Resume  Action = "resume"
	Restore Action = "restore"
	Stop    Action = "stop"
	Kill    Action = "kill"
	Update  Action = "update"
	Delete  Action = "delete"

	Checkpoint Action = "checkpoint" // takes a snapshot that is kept
	Fork       Action = "fork"       // takes one for the creates in its Copies
	Rollback   Action = "rollback"
	Move       Action = "move" // to another node, in the state that it has
)

// OperationState is how far an operation has come.
type OperationState string

// The states of an operation.
const (
	OperationQueued    OperationState = "queued"
	OperationRunning   OperationState = "running"
	OperationSucceeded OperationState = "succeeded"
	OperationFailed    OperationState = "failed"
)

// Operation is a change to a sandbox. Those of one sandbox run in the order of their IDs.
type Operation struct {
	ID        string
	ProjectID string
	SandboxID string
	Action    Action
	Options   OperationOptions
	State     OperationState
	Outcome   Outcome
	// SnapshotID is the one that it takes or uses, if any.
	SnapshotID string
	// Parts are not stored. They are a fork's Copies.
	Parts []Operation

	CreatedAt, StartedAt, CompletedAt time.Time
}

// OperationOptions qualify an action. The JSON is a stored format.
type OperationOptions struct {
	DiscardMemory bool `json:"discard_memory,omitempty"`
	// AfterFailure says that the sandbox had failed when this was asked for.
	AfterFailure bool `json:"after_failure,omitempty"`
	// Cause is set when hutch acts by itself.
	Cause string `json:"cause,omitempty"`
	By    Author `json:"by,omitzero"`
	// Changes are an Update's.
	Changes *Changes `json:"changes,omitempty"`

	// NoPool, After and Idle are a Create's. After is the Fork that it waits for. An Idle one runs no start command.
	NoPool bool   `json:"no_pool,omitempty"`
	After  string `json:"after,omitempty"`
	Idle   bool   `json:"idle,omitempty"`
	// Copies are the IDs of a Fork's creates.
	Copies []string `json:"copies,omitempty"`
	// Restart has a Rollback end with a wake.
	Restart bool `json:"restart,omitempty"`
	// DeleteWithSandbox is a Checkpoint's, for its snapshot.
	DeleteWithSandbox bool `json:"delete_with_sandbox,omitempty"`
}

// Author is who asked for something. The zero value is hutch itself. The JSON is a stored format.
type Author struct {
	Actor     string `json:"actor"`
	RequestID string `json:"request_id,omitempty"`
	Address   string `json:"address,omitempty"`
	// Traceparent is the request's span, if the server traced requests.
	Traceparent string `json:"traceparent,omitempty"`
}

// Changes replace those settings that they have.
type Changes struct {
	Name     *string        `json:"name,omitempty"`
	Metadata map[string]any `json:"metadata,omitzero"`
	Deadline time.Time      `json:"deadline,omitzero"`
	Idle     *Idle          `json:"idle,omitempty"`
	Network  *NetworkChange `json:"network,omitempty"`
	Lease    LeaseChange    `json:"lease,omitzero"`
	// PassHolder is added to the others.
	PassHolder *PassHolder `json:"pass_holder,omitempty"`
}

// LeaseChange replaces those parts of a lease that it has. Renewal is for a sandbox that had none.
type LeaseChange struct {
	Until     time.Time      `json:"until,omitzero"`
	OnlyLater bool           `json:"only_later,omitempty"`
	Renewal   time.Duration  `json:"renewal_ns,omitempty"`
	Retention *time.Duration `json:"retention_ns,omitempty"`
}

// NetworkChange replaces a sandbox's policy, perhaps with none.
type NetworkChange struct {
	Policy *egress.Policy `json:"policy,omitempty"`
}

// Outcome is how an operation ended. The JSON is a stored format.
type Outcome struct {
	SandboxState State          `json:"sandbox_state,omitempty"`
	Failure      *errs.Error    `json:"failure,omitempty"`
	FromPool     bool           `json:"from_pool,omitempty"`
	Stages       []timing.Stage `json:"stages,omitempty"`
}

// Done reports whether the operation has ended.
func (o Operation) Done() bool { return !o.CompletedAt.IsZero() }

const operationColumns = `id, sandbox_id, action, options, state, outcome, created_at, started_at, completed_at, project_id, snapshot_id`

func (o *Operation) columns() []any {
	return []any{
		&o.ID, &o.SandboxID, &o.Action, document{&o.Options}, &o.State, document{&o.Outcome},
		moment{&o.CreatedAt}, moment{&o.StartedAt}, moment{&o.CompletedAt}, &o.ProjectID, &o.SnapshotID,
	}
}

// AddOperation queues an operation on a sandbox that exists. It fails with ErrKeyTaken if key is.
func (s *Store) AddOperation(ctx context.Context, op Operation, key *Key) error {
	return s.write(ctx, func(tx transaction) error {
		if err := errors.Join(tx.claim(key, op.ID), tx.requireSandbox(op.SandboxID), tx.requireSnapshot(op.SnapshotID)); err != nil {
			return err
		}
		return tx.addOperation(op)
	})
}

func (tx transaction) addOperation(op Operation) error {
	return tx.exec(`INSERT INTO operations (`+operationColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`, op.columns()...)
}

// Operation returns one record.
func (s *Store) Operation(ctx context.Context, id string) (op Operation, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT `+operationColumns+` FROM operations WHERE id = $1`, id).Scan(op.columns()...)
	return op, found(err, "operation", id)
}

// NextOperation returns the one of a sandbox's operations that has begun, or else the first that waits, if there is one.
func (s *Store) NextOperation(ctx context.Context, sandboxID string) (op Operation, pending bool, err error) {
	err = s.db.QueryRowContext(ctx,
		`SELECT `+operationColumns+` FROM operations WHERE completed_at = 0 AND sandbox_id = $1 
		ORDER BY started_at = 0, id LIMIT 1`,
		sandboxID).Scan(op.columns()...)
	if errors.Is(err, sql.ErrNoRows) {
		return op, false, nil
	}
	return op, err == nil, err
}

// Advance records an operation's progress together with its sandbox's condition, and any events. Deleting a sandbox also
// ends the operations that wait behind op: a delete succeeds, and any other fails.
func (s *Store) Advance(ctx context.Context, op Operation, sandbox Condition, events ...apiv1.WebhookEvent) error {
	return s.writeWith(ctx, events, func(tx transaction) error {
		err := errors.Join(
			tx.setCondition(op.SandboxID, sandbox),
			tx.exec(`UPDATE operations SET state = $2, outcome = $3, started_at = $4, completed_at = $5 WHERE id = $1`,
				op.ID, op.State, document{&op.Outcome}, moment{&op.StartedAt}, moment{&op.CompletedAt}),
		)
		if err != nil || sandbox.State != Deleted {
			return err
		}
		const endWaiting = `UPDATE operations SET state = $3, outcome = $4, started_at = $2, completed_at = $2
			WHERE completed_at = 0 AND sandbox_id = $1`
		gone := Outcome{SandboxState: Deleted, Failure: errs.From(found(sql.ErrNoRows, "sandbox", op.SandboxID))}
		return errors.Join(
			tx.exec(endWaiting+` AND action = $5`,
				op.SandboxID, moment{&op.CompletedAt}, OperationSucceeded, document{&Outcome{SandboxState: Deleted}}, Delete),
			tx.exec(endWaiting, op.SandboxID, moment{&op.CompletedAt}, OperationFailed, document{&gone}),
		)
	})
}
