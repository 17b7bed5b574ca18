package apiv1

import "time"

// Host describes a server and its machine, over all projects.
type Host struct {
	Version   string         `json:"version"`
	StartedAt time.Time      `json:"started_at"`
	CPUs      int            `json:"cpus"`
	Memory    HostMemory     `json:"memory"`
	Disk      HostDisk       `json:"disk"`
	Sandboxes map[string]int `json:"sandboxes" doc:"How many are in each state. A state with none is left out."`
	Nodes     map[string]int `json:"nodes,omitempty" doc:"In a cluster, how many are in each state. The processors, memory, disk and pools are then those of the connected ones, together."`
	Waiting   int            `json:"waiting" doc:"Creates and wakes that wait for memory."`
	Runtimes  []HostRuntime  `json:"runtimes" doc:"The default, once it has been probed, and those in use."`
	Pools     []HostPool     `json:"pools"`
	Warnings  []HostWarning  `json:"warnings" doc:"What the quick checks of hutch doctor found, at most 15 seconds ago."`
	History   []HostSample   `json:"history" doc:"Each 10 seconds of this server's last hour, oldest first. The last is under way."`
}

// HostMemory is what decides whether one more sandbox may start.
type HostMemory struct {
	TotalBytes     int64 `json:"total_bytes"`
	BudgetBytes    int64 `json:"budget_bytes" doc:"What all sandboxes may really use."`
	CommittedBytes int64 `json:"committed_bytes" doc:"What counts against the budget: the use of those in memory, and a guess for those that are starting."`
	AvailableBytes int64 `json:"available_bytes" doc:"The rest of the budget, or less if other programs have the memory."`
	PoolsBytes     int64 `json:"pools_bytes" doc:"What warm pools hold. They give way, and so do not count."`

	PromisedBytes     int64 `json:"promised_bytes" doc:"The sizes of the sandboxes in memory, added up."`
	PromiseLimitBytes int64 `json:"promise_limit_bytes" doc:"The budget times the overcommit."`
}

// HostDisk is the file system of the data folder.
type HostDisk struct {
	TotalBytes int64 `json:"total_bytes"`
	FreeBytes  int64 `json:"free_bytes"`
}

// HostRuntime is a runtime, and how many sandboxes it has in any state.
type HostRuntime struct {
	Runtime   string `json:"runtime"`
	Isolation string `json:"isolation"`
	Default   bool   `json:"default"`
	Sandboxes int    `json:"sandboxes"`
}

// HostPool is a warm pool.
type HostPool struct {
	Template       string `json:"template" doc:"As the last create named it."`
	TemplateDigest string `json:"template_digest"`
	Runtime        string `json:"runtime"`
	Size
	Ready  int `json:"ready"`
	Wanted int `json:"wanted" doc:"By recent demand, whether or not there is memory for them."`
}

// HostWarning is something for the operator to put right.
type HostWarning struct {
	Check   string `json:"check"`
	Summary string `json:"summary"`
	Fix     string `json:"fix"`
}

// HostSample is one interval of a host's history.
type HostSample struct {
	At          time.Time `json:"at" doc:"When it began."`
	Creates     int       `json:"creates" doc:"Those that succeeded, a fork's copies included."`
	PoolHits    int       `json:"pool_hits"`
	CreateP50MS float64   `json:"create_p50_ms,omitempty" doc:"From the request until the sandbox ran. Left out if there was no create, as is the next."`
	CreateP95MS float64   `json:"create_p95_ms,omitempty"`

	Running              int     `json:"running" doc:"At its end, as is the next."`
	MemoryCommittedBytes int64   `json:"memory_committed_bytes"`
	CPUPercent           float64 `json:"cpu_percent" doc:"Of all the host's processors together, from 0 to 100."`
}
