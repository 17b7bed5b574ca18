package wire

import "time"

// Limits bound one command and all that it starts. Zero is no limit.
type Limits struct {
	MemoryBytes int64         `json:"memory_bytes,omitempty"`
	CPUTime     time.Duration `json:"cpu_time_ns,omitempty"`
	// Processes counts threads too.
	Processes int64 `json:"processes,omitempty"`
	// OutputBytes is of stdout and stderr together.
	OutputBytes int64 `json:"output_bytes,omitempty"`
}

// Verdict names the limit that a command failed by, which is its own or its sandbox's.
type Verdict string

// The verdicts.
const (
	OutOfMemory  Verdict = "out_of_memory"
	CPUTimeLimit Verdict = "cpu_time_limit"
	ProcessLimit Verdict = "process_limit"
	OutputLimit  Verdict = "output_limit"
	DiskFull     Verdict = "disk_full"
)

// Verdicts lists them.
var Verdicts = []Verdict{OutOfMemory, CPUTimeLimit, ProcessLimit, OutputLimit, DiskFull}
