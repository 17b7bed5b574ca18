package wire

import (
	"encoding/json"
	"time"
)

// Op names a call.
type Op string

// The calls. Each stream starts with a Request and a Reply; what follows a successful Reply is noted here.
const (
	OpConfigure Op = "configure"
	OpFreeze    Op = "freeze" // stops all commands until the next OpConfigure
	OpTrust     Op = "trust"
	OpStart     Op = "start"
	OpAttach    Op = "attach" // then output, gaps and heartbeats, up to KindExit
	OpStdin     Op = "stdin"  // then data from the host, and a second Reply
	OpResize    Op = "resize"
	OpConnect   Op = "connect" // then plain bytes, both ways
	OpSocket    Op = "socket"  // as OpConnect, to a Unix socket
	OpStats     Op = "stats"
	OpProcess   Op = "process"
	OpProcesses Op = "processes"
	OpHistory   Op = "history" // the latest commands, running or ended, newest first
	OpTail      Op = "tail"    // the end of a command's output, of Limit bytes at most
	OpSignal    Op = "signal"
	OpKill      Op = "kill"
	OpWriteFile Op = "write_file" // then data from the host, and a second Reply
	OpReadFile  Op = "read_file"  // then data from the guest
)

// HeartbeatInterval is how long an attach stays silent at most.
const HeartbeatInterval = 5 * time.Second

// Request starts a call. Op decides which other fields count.
type Request struct {
	Op Op `json:"op"`

	Settings *Settings       `json:"settings,omitempty"`
	Command  *Command        `json:"command,omitempty"`
	File     *File           `json:"file,omitempty"`
	Files    *FilesRequest   `json:"files,omitempty"`
	Changes  *ChangesRequest `json:"changes,omitempty"`
	Mounts   []Mount         `json:"mounts,omitempty"`

	Input    *Input        `json:"input,omitempty"`
	Terminal *TerminalSize `json:"terminal,omitempty"`
	Port     uint16        `json:"port,omitempty"`
	// Socket is OpSocket's path, and Env the variables that its reply completes as a command's would be.
	Socket string            `json:"socket,omitempty"`
	Env    map[string]string `json:"env,omitempty"`

	// ProcessID is the process to act on. OpProcesses lists the live ones whose IDs sort after it.
	ProcessID string `json:"process_id,omitempty"`
	PID       uint32 `json:"pid,omitempty"` // OpProcess, in place of ProcessID
	Limit     int    `json:"limit,omitempty"`
	AfterSeq  uint64 `json:"after_seq,omitempty"`
	Signal    int    `json:"signal,omitempty"`
	ToGroup   bool   `json:"to_group,omitempty"`
	// Attach makes OpStart go on as an OpAttach from the beginning, if its reply says Attached.
	Attach bool `json:"attach,omitempty"`
	// Flush makes OpFreeze write the guest's caches to its disk.
	Flush bool `json:"flush,omitempty"`
	// Authority is OpTrust's certificate, in PEM.
	Authority string `json:"authority,omitempty"`
}

// Reply answers a Request.
type Reply struct {
	Failure   *Failure    `json:"failure,omitempty"`
	Processes []Process   `json:"processes,omitempty"`
	Files     *FilesReply `json:"files,omitempty"`
	Stats     *Stats      `json:"stats,omitempty"`
	Tail      *Tail       `json:"tail,omitempty"`
	Attached  bool        `json:"attached,omitempty"`
	// Env answers OpSocket. It is only ever handed back to the guest, so the host does not decode it.
	Env json.RawMessage `json:"env,omitempty"`
	// PortClosed says that OpConnect or OpSocket found nothing listening.
	PortClosed bool `json:"port_closed,omitempty"`
	// More says that OpProcesses left some out.
	More bool `json:"more,omitempty"`
}

// Tail is the latest output of a command.
type Tail struct {
	Data []byte `json:"data"`
	// Runs has the lengths of stdout and of stderr in Data, by turns, each in four bytes. A list would cost the host
	// more memory than it costs the guest bytes.
	Runs []byte `json:"runs"`
	// Skipped says that there was output before it, and Ended that there will be none after.
	Skipped bool `json:"skipped,omitempty"`
	Ended   bool `json:"ended,omitempty"`
}

// MaxTailRuns bounds the turns in a Tail.
const MaxTailRuns = 4096

// Settings is what a restored guest cannot know by itself.
type Settings struct {
	Hostname string `json:"hostname"`
	UnixNano int64  `json:"unix_nano"`
	Entropy  []byte `json:"entropy"`
	// Address is the network card's, in CIDR form.
	Address string `json:"address"`
	// Gateway routes and resolves for the guest.
	Gateway  string `json:"gateway,omitempty"`
	Address6 string `json:"address6,omitempty"`
	Gateway6 string `json:"gateway6,omitempty"`
}

// Command describes a process to start. Starting the same ID again returns the first process.
type Command struct {
	ID   string            `json:"id"`
	Argv []string          `json:"argv"`
	Env  map[string]string `json:"env,omitempty"`
	// Dir is absolute, or relative to the user's home.
	Dir string `json:"dir,omitempty"`
	// User is NAME or UID, with an optional :GROUP or :GID. Empty means root.
	User            string        `json:"user,omitempty"`
	Timeout         time.Duration `json:"timeout_ns,omitempty"`
	NoNewPrivileges bool          `json:"no_new_privileges,omitempty"`
	Limits          Limits        `json:"limits,omitzero"`
	// ListedEnv names the variables that its Process shows.
	ListedEnv []string `json:"listed_env,omitempty"`
	// Stdin keeps standard input open for OpStdin.
	Stdin bool `json:"stdin,omitempty"`
	// Terminal gives the command one, in place of all three standard files.
	Terminal *TerminalSize `json:"terminal,omitempty"`
}

// Input is one piece of a command's input. A piece is dropped unless it follows its writer's
// last, so one whose fate is unknown may be sent again.
type Input struct {
	Writer string `json:"writer"`
	Seq    uint64 `json:"seq"`
	// Last ends the input.
	Last bool `json:"last,omitempty"`
}

// Stats are a guest's own figures.
type Stats struct {
	MemoryBytes  uint64        `json:"memory_bytes"`
	CachedBytes  uint64        `json:"cached_bytes,omitempty"`
	Processes    uint64        `json:"processes"`
	MaxProcesses uint64        `json:"max_processes"`
	CPUTime      time.Duration `json:"cpu_time_ns"`
	DiskBytes    uint64        `json:"disk_bytes"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Process is a started Command.
type Process struct {
	ID   string   `json:"id"`
	PID  uint32   `json:"pid"`
	Argv []string `json:"argv"`
	Dir  string   `json:"dir"`
	User string   `json:"user"`
	Exit *Exit    `json:"exit,omitempty"`

	Env      map[string]string `json:"env,omitempty"`
	Terminal bool              `json:"terminal,omitempty"`
	// LastSeq is that of its latest output. Only OpProcess gives it.
	LastSeq uint64 `json:"last_seq,omitempty"`
}

// Exit says how a process ended. The times and memory cover its descendants too.
type Exit struct {
	// Code counts only when Signal is 0.
	Code            int           `json:"code"`
	Signal          int           `json:"signal,omitempty"`
	TimedOut        bool          `json:"timed_out,omitempty"`
	Verdict         Verdict       `json:"verdict,omitempty"`
	EndedUnixNano   int64         `json:"ended_unix_nano"`
	WallTime        time.Duration `json:"wall_time_ns"`
	CPUTime         time.Duration `json:"cpu_time_ns"`
	PeakMemoryBytes int64         `json:"peak_memory_bytes"`
}

// File names a guest file, and the account whose permissions apply.
type File struct {
	// Path is absolute, or relative to Dir, which is as in Command.
	Path string `json:"path"`
	Dir  string `json:"dir,omitempty"`
	User string `json:"user,omitempty"`
	Mode uint32 `json:"mode,omitempty"`
	// Privileged leaves the account only as the owner of what is made.
	Privileged bool `json:"privileged,omitempty"`
	// Detailed has OpStat and OpList give FileDetails.
	Detailed bool `json:"detailed,omitempty"`
	// Volume is the Path of a Mount. The call then has that volume as its root, which no link leads out of.
	Volume string `json:"volume,omitempty"`
}

// Reason says why the agent refused a call.
type Reason string

// The reasons.
const (
	ReasonUnknownUser      Reason = "unknown_user"
	ReasonBadDirectory     Reason = "bad_directory"
	ReasonProgramNotFound  Reason = "program_not_found"
	ReasonNotExecutable    Reason = "program_not_executable"
	ReasonUnknownProcess   Reason = "unknown_process"
	ReasonProcessExited    Reason = "process_exited"
	ReasonTooManyProcesses Reason = "too_many_processes"
	ReasonPathNotFound     Reason = "path_not_found"
	ReasonPermissionDenied Reason = "permission_denied"
	ReasonNotAFile         Reason = "not_a_file"
	ReasonDiskFull         Reason = "disk_full"
	ReasonUnsupported      Reason = "unsupported"
	ReasonFailed           Reason = "failed"
)

// Failure is a refused call.
type Failure struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

func (f *Failure) Error() string { return f.Message }
