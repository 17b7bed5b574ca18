package apiv1

import "time"

// Accepted answers a request that changes a sandbox.
type Accepted struct {
	OperationID string     `json:"operation_id"`
	SandboxID   string     `json:"sandbox_id"`
	SnapshotID  string     `json:"snapshot_id,omitempty" doc:"Of the snapshot that is to be taken."`
	CopyIDs     []string   `json:"copy_ids,omitempty" doc:"Of the sandboxes that a fork is to make."`
	Operation   *Operation `json:"operation,omitempty" doc:"Present if the operation has ended."`
}

// Operation is one change to a sandbox. Those of one sandbox run in order.
type Operation struct {
	ID                string           `json:"id"`
	Kind              string           `json:"kind" doc:"The action and _sandbox, as in create_sandbox. The drain of a node makes move_sandbox."`
	State             OperationState   `json:"state"`
	TargetType        string           `json:"target_type"`
	TargetID          string           `json:"target_id"`
	ProgressMessage   string           `json:"progress_message"`
	TerminalErrorCode *string          `json:"terminal_error_code"`
	TerminalError     *Error           `json:"terminal_error"`
	Result            *OperationResult `json:"result"`
	CreatedAt         time.Time        `json:"created_at"`
	StartedAt         *time.Time       `json:"started_at"`
	CompletedAt       *time.Time       `json:"completed_at"`
	UpdatedAt         time.Time        `json:"updated_at"`
}

// OperationResult is what an operation that succeeded left.
type OperationResult struct {
	Type               string         `json:"type"`
	SandboxID          string         `json:"sandbox_id"`
	State              SandboxState   `json:"state"`
	Action             *string        `json:"action" doc:"Null for a create."`
	ControllerResponse map[string]any `json:"controller_response" nullable:"true" doc:"Always null."`

	FromPool bool         `json:"from_pool,omitempty" doc:"A create found its sandbox ready in a warm pool."`
	Results  []ForkResult `json:"results,omitempty" doc:"A fork's."`
}

// OperationState is how far an operation has come.
type OperationState string

// The states of an operation. All but the first two are final.
const (
	OperationQueued    OperationState = "queued"
	OperationRunning   OperationState = "running"
	OperationSucceeded OperationState = "succeeded"
	OperationFailed    OperationState = "failed"
	OperationCanceled  OperationState = "canceled"
	OperationExpired   OperationState = "expired"
)

// Values lists the states.
func (OperationState) Values() []OperationState {
	return []OperationState{OperationQueued, OperationRunning, OperationSucceeded, OperationFailed, OperationCanceled, OperationExpired}
}
