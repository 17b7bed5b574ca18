package apiv1

import "time"

// CreateSnapshotRequest asks for a snapshot of a sandbox, which stays as it is.
type CreateSnapshotRequest struct {
	Label string `json:"label,omitempty"`

	DeleteWithSandbox bool `json:"delete_with_sandbox,omitempty" doc:"Deletes it when its sandbox is deleted, for whatever reason."`
}

// Snapshot is a sandbox as it once was. By default it outlasts that sandbox.
type Snapshot struct {
	ID             string       `json:"id"`
	SandboxID      string       `json:"sandbox_id"`
	SnapshotType   SnapshotType `json:"snapshot_type"`
	State          string       `json:"state" doc:"ready, or failed if its files have gone. It is listed once it is whole."`
	Label          *string      `json:"label"`
	SizeBytes      int64        `json:"size_bytes" doc:"The disk space that deleting it would free."`
	Compressed     bool         `json:"compressed"`
	Template       string       `json:"template"`
	TemplateDigest string       `json:"template_digest"`
	Runtime        string       `json:"runtime"`
	Resources      Resources    `json:"resources"`
	Size           Size         `json:"size"`
	CreatedAt      time.Time    `json:"created_at"`

	DeleteWithSandbox bool `json:"delete_with_sandbox,omitempty"`

	RetentionTier *string `json:"retention_tier" doc:"Always null."`
	FailureReason *string `json:"failure_reason"`
}

// SnapshotType says what a snapshot holds.
type SnapshotType string

// The types of snapshot.
const (
	SnapshotFull SnapshotType = "full" // memory, processes and files
	SnapshotDisk SnapshotType = "disk" // the files of a sandbox that had stopped
)

// Values lists the types.
func (SnapshotType) Values() []SnapshotType { return []SnapshotType{SnapshotFull, SnapshotDisk} }

// RollbackRequest takes a sandbox back to one of its snapshots, or to the one that it was created from.
type RollbackRequest struct {
	SnapshotName string `json:"snapshot_name" doc:"An ID, or a label, which means the newest that has it."`
	AutoRestart  bool   `json:"auto_restart,omitempty" doc:"Makes the sandbox run. Without it, that is left until it is woken."`
}

// ForkRequest asks for live copies of a sandbox. They have its settings, but for those that are given.
type ForkRequest struct {
	Count    int               `json:"count,omitempty" doc:"The default is 1."`
	Name     string            `json:"name,omitempty" doc:"A copy has no name otherwise."`
	Env      map[string]string `json:"env,omitempty" doc:"Laid over the source's, for new commands."`
	Metadata map[string]any    `json:"metadata,omitempty" doc:"Laid over the source's."`
	Lifetime Duration          `json:"lifetime,omitempty" doc:"The default is to end when the source does."`
}

// ForkResult is one copy's part in a fork.
type ForkResult struct {
	SandboxID   string         `json:"sandbox_id"`
	OperationID string         `json:"operation_id" doc:"Its create."`
	State       OperationState `json:"state" doc:"Of that."`
	Error       *Error         `json:"error"`
}

// SaveTemplateRequest makes a template of a snapshot's files.
type SaveTemplateRequest struct {
	Name string `json:"name" doc:"name or name:tag."`
	// TemplateStartup replaces that of the snapshot's template, if it has a start or a readiness command.
	TemplateStartup
}
