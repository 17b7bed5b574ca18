package apiv1

import "time"

// WakeRequest qualifies a wake.
type WakeRequest struct {
	DiscardMemory bool `json:"discard_memory,omitempty" doc:"Starts a suspended sandbox from its disk alone. Its processes are lost."`
}

// AutoLifecycle is what happens to a sandbox as it stays unused, in stages.
type AutoLifecycle struct {
	Wake          *WakeRule               `json:"wake,omitempty"`
	ConditionSets map[string]ConditionSet `json:"condition_sets,omitempty"`
	Stages        []Stage                 `json:"stages,omitempty"`
}

// WakeRule says what wakes a sandbox.
type WakeRule struct {
	On []string `json:"on" doc:"access, which is any use, or command."`
}

// ConditionSet says what counts as use.
type ConditionSet struct {
	Kind           string `json:"kind" doc:"inactivity."`
	ActivitySource string `json:"activity_source,omitempty" doc:"access (the default) or command."`
}

// Stage is one step of an AutoLifecycle.
type Stage struct {
	ConditionSet string   `json:"condition_set"`
	At           Duration `json:"at" doc:"Since the last use. Each stage is later than the one before."`
	Action       string   `json:"action" doc:"pause, suspend, stop or delete."`
}

// UpdateSandboxRequest changes the settings that it has.
type UpdateSandboxRequest struct {
	Name          *string              `json:"name,omitempty"`
	Metadata      map[string]any       `json:"metadata,omitzero" doc:"Replaces all of it."`
	Lifetime      Duration             `json:"lifetime,omitempty" doc:"Sets the deadline, from now."`
	AutoLifecycle *AutoLifecycleUpdate `json:"auto_lifecycle,omitempty"`
	NetworkPolicy *NetworkPolicyUpdate `json:"network_policy,omitempty" doc:"In force once the operation has succeeded."`
}

// AutoLifecycleUpdate replaces what happens when a sandbox is idle.
type AutoLifecycleUpdate struct {
	Mode   string         `json:"mode" doc:"set, with a policy, or inherit_template_default."`
	Policy *AutoLifecycle `json:"policy,omitempty"`
}

// SetTimeoutRequest changes the idle timeout, and starts its clock again.
type SetTimeoutRequest struct {
	Timeout Duration `json:"timeout"`
}

// SetTimeoutResponse says when the idle action now happens.
type SetTimeoutResponse struct {
	SandboxID   string     `json:"sandbox_id"`
	IdleTimeout Duration   `json:"idle_timeout"`
	ExpiresAt   *time.Time `json:"expires_at"`
}

// Stats are a running sandbox's. What it uses is the guest's own word. Sizes are in bytes.
type Stats struct {
	SandboxID       string `json:"sandbox_id"`
	CPUMax          string `json:"cpu_max" doc:"Microseconds of processor time, and the period in which it may use them."`
	CPUUsageUsec    int64  `json:"cpu_usage_usec"`
	MemoryMax       uint64 `json:"memory_max"`
	MemoryCurrent   uint64 `json:"memory_current" doc:"Without caches that can be dropped."`
	HostMemoryBytes int64  `json:"host_memory_bytes" doc:"What its runtime takes of the host's, without the pages that it shares."`
	DiskMax         uint64 `json:"disk_max"`
	DiskCurrent     uint64 `json:"disk_current"`
	PIDsMax         uint64 `json:"pids_max" doc:"0 if only memory limits them."`
	PIDsCurrent     uint64 `json:"pids_current"`

	NetworkStats
}
