package apiv1

// Rates slow a sandbox down. The host enforces them, and each that is 0 is off.
type Rates struct {
	MilliCPU           int64 `json:"milli_cpu,omitempty" doc:"Thousandths of a core, for the guest and its runtime together."`
	DiskBytesPerSecond int64 `json:"disk_bytes_per_second,omitempty" doc:"Reads and writes together. Only in a VM."`
	DiskOpsPerSecond   int64 `json:"disk_ops_per_second,omitempty" doc:"Likewise."`
}

// CommandLimits end a command, and all that it started, once they together pass one. Its exit_reason says which.
type CommandLimits struct {
	MemoryMiB   *int     `json:"memory_mib,omitempty"`
	CPUTime     Duration `json:"cpu_time,omitempty"`
	Processes   *int     `json:"processes,omitempty" doc:"At once, with each thread counted."`
	OutputBytes *int     `json:"output_bytes,omitempty" doc:"Of stdout and stderr together. Output up to the limit is kept."`
}

// ExitReason names the limit that a command failed by, which is its own or its sandbox's.
type ExitReason string

// The reasons. Later releases may add some.
const (
	ExitReasonTimedOut     ExitReason = "timed_out"
	ExitReasonOutOfMemory  ExitReason = "out_of_memory"
	ExitReasonCPUTimeLimit ExitReason = "cpu_time_limit"
	ExitReasonProcessLimit ExitReason = "process_limit"
	ExitReasonOutputLimit  ExitReason = "output_limit"
	ExitReasonDiskFull     ExitReason = "disk_full"
)
