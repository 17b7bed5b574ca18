package apiv1

import "time"

// DefaultTemplate is the one that `hutch setup` builds.
const DefaultTemplate = "base"

// CreateSandboxRequest asks for a sandbox.
type CreateSandboxRequest struct {
	Template  string            `json:"template,omitempty" doc:"name, name:tag or name@sha256:<hex>. Required without snapshot."`
	Snapshot  string            `json:"snapshot,omitempty" doc:"The ID of one to start from. It fixes the template, the runtime and the size."`
	Runtime   string            `json:"runtime,omitempty" doc:"auto, firecracker (fc), qemu or gvisor (gv). The default is the server's."`
	Name      string            `json:"name,omitempty"`
	Env       map[string]string `json:"env,omitempty" doc:"Inherited by every command."`
	Metadata  map[string]any    `json:"metadata,omitempty" doc:"Strings, 64-bit integers and booleans."`
	Resources *Resources        `json:"resources,omitempty"`

	Volumes []VolumeMount `json:"volumes,omitempty" doc:"Up to four. Each needs volumes:write, or volumes:read if it is read-only."`

	Redact []string `json:"redact,omitempty" doc:"Values to mask in the output of every command."`

	RequireIsolation string `json:"require_isolation,omitempty" doc:"vm or application-kernel: refuses any weaker runtime."`

	NodeSelector map[string]string `json:"node_selector,omitempty" doc:"In a cluster, the labels that its node must have."`

	NetworkPolicy *NetworkPolicy `json:"network_policy,omitempty" doc:"The default is no network."`

	NoNewPrivileges bool `json:"no_new_privileges,omitempty" doc:"Turns off sudo and all other setuid programs, for every command."`

	DiscardMemory bool `json:"discard_memory,omitempty" doc:"Boots from the snapshot's files alone."`
	NoPool        bool `json:"no_pool,omitempty" doc:"Takes no sandbox from a warm pool, and does not count as demand for one."`

	Lifetime      Duration       `json:"lifetime,omitempty" doc:"The sandbox is deleted this long after its creation, whatever it does."`
	IdleTimeout   Duration       `json:"idle_timeout,omitempty" doc:"Whole seconds without a command, a stream or a call on a process."`
	IdleAction    IdleAction     `json:"idle_action,omitempty"`
	AutoLifecycle *AutoLifecycle `json:"auto_lifecycle,omitempty" doc:"In place of idle_timeout. {} means never."`
}

// Resources are what a request asked for. A member is null if it was left to the default.
type Resources struct {
	VCPU      *int `json:"vcpu" required:"false"`
	MemoryMiB *int `json:"memory_mib" required:"false"`
	DiskMiB   *int `json:"disk_mib" required:"false"`

	Rates
}

// Size is what a sandbox has.
type Size struct {
	VCPU      int `json:"vcpu"`
	MemoryMiB int `json:"memory_mib"`
	DiskMiB   int `json:"disk_mib"`
}

// IdleAction is what happens to an idle sandbox.
type IdleAction string

// The idle actions.
const (
	IdleSuspend IdleAction = "suspend" // and wake when next used
	IdleDelete  IdleAction = "delete"
)

// Values lists the idle actions.
func (IdleAction) Values() []IdleAction { return []IdleAction{IdleSuspend, IdleDelete} }

// Sandbox describes one.
type Sandbox struct {
	ID             string         `json:"id"`
	Name           *string        `json:"name"`
	State          SandboxState   `json:"state"`
	FailureCode    *string        `json:"failure_code"`
	Conditions     []Condition    `json:"conditions"`
	Template       string         `json:"template"`
	TemplateDigest string         `json:"template_digest"`
	Runtime        string         `json:"runtime"`
	Isolation      string         `json:"isolation" doc:"vm, application-kernel, or emulated-vm, which is not a security boundary."`
	Resources      Resources      `json:"resources"`
	Size           Size           `json:"size"`
	Metadata       map[string]any `json:"metadata"`

	NoNewPrivileges bool `json:"no_new_privileges"`

	Volumes []VolumeMount `json:"volumes,omitempty"`

	Node         string            `json:"node,omitempty" doc:"In a cluster, the name of the one that it is on. Left out while it is only in the blob store."`
	NodeSelector map[string]string `json:"node_selector,omitempty" doc:"The labels that its node must have."`

	ParentID   string `json:"parent_id,omitempty" doc:"The sandbox that it was forked from, or whose snapshot it was created from."`
	SnapshotID string `json:"snapshot_id,omitempty" doc:"That snapshot."`

	CreatedAt     time.Time      `json:"created_at"`
	UpdatedAt     time.Time      `json:"updated_at"`
	Deadline      *time.Time     `json:"deadline" doc:"When its lifetime ends."`
	LeaseEndsAt   time.Time      `json:"lease_ends_at,omitzero" doc:"When the timeout or the retention that it was given at E2B's door ends."`
	ExpiresAt     *time.Time     `json:"expires_at" doc:"When the idle action happens, if it is left alone."`
	IdleTimeout   *Duration      `json:"idle_timeout"`
	IdleAction    *IdleAction    `json:"idle_action"`
	AutoLifecycle *AutoLifecycle `json:"auto_lifecycle,omitempty"`
}

// Condition says whether a sandbox is ready for commands, and if not, why.
type Condition struct {
	ConditionType string `json:"condition_type"`
	Status        string `json:"status" doc:"true, false or unknown."`
	Reason        string `json:"reason"`
	Message       string `json:"message"`
}

// SandboxState is what a sandbox is doing.
type SandboxState string

// The states of a sandbox.
const (
	StateCreating   SandboxState = "creating"
	StateStopped    SandboxState = "stopped"
	StateStarting   SandboxState = "starting"
	StateRunning    SandboxState = "running"
	StatePausing    SandboxState = "pausing"
	StatePaused     SandboxState = "paused"
	StateResuming   SandboxState = "resuming"
	StateSuspending SandboxState = "suspending"
	StateSuspended  SandboxState = "suspended"
	StateRestoring  SandboxState = "restoring"
	StateStopping   SandboxState = "stopping"
	StateFailed     SandboxState = "failed"
	StateDeleting   SandboxState = "deleting"
	StateDeleted    SandboxState = "deleted"
)

// Values lists the states.
func (SandboxState) Values() []SandboxState {
	return []SandboxState{
		StateCreating, StateStopped, StateStarting, StateRunning, StatePausing, StatePaused, StateResuming,
		StateSuspending, StateSuspended, StateRestoring, StateStopping, StateFailed, StateDeleting, StateDeleted,
	}
}
