package apiv1

import "time"

// CreateCommandRequest asks for a command, which starts when its stream is first opened.
type CreateCommandRequest struct {
	Command []string          `json:"command" doc:"The program and its arguments. No shell reads them."`
	Cwd     string            `json:"cwd,omitempty" doc:"The default is the user's home."`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty" doc:"NAME or UID, with an optional :GROUP. The default is the template's."`
	Timeout Duration          `json:"timeout,omitempty" doc:"Ends the command and all that it started."`
	Limits  CommandLimits     `json:"limits,omitzero"`

	Redact []string `json:"redact,omitempty" doc:"Values to mask in its output, besides the sandbox's."`

	NoNewPrivileges bool `json:"no_new_privileges,omitempty" doc:"Turns off sudo and all other setuid programs."`

	Stdin  bool          `json:"stdin,omitempty" doc:"Keeps standard input open for the WebSocket."`
	PTY    *TerminalSize `json:"pty,omitempty" doc:"Gives it a terminal, whose output comes as stdout. Not for a run."`
	Detach bool          `json:"detach,omitempty" doc:"Starts it at once, with no stream. Not for a run."`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Cols int `json:"cols"`
	Rows int `json:"rows"`
}

// Command is the handle of one.
type Command struct {
	SessionID string     `json:"session_id"`
	ProcessID string     `json:"process_id" doc:"The same as session_id."`
	SandboxID string     `json:"sandbox_id"`
	State     string     `json:"state" doc:"pending, open, closed or failed."`
	Attach    *Attach    `json:"attach"`
	CreatedAt time.Time  `json:"created_at"`
	UpdatedAt time.Time  `json:"updated_at"`
	ExpiresAt *time.Time `json:"expires_at"`
}

// Attach says how to connect to a session.
type Attach struct {
	URL            string    `json:"url" doc:"A command's WebSocket, or a port's proxy. Relative to the API, unless streams have their own origin."`
	EventsURL      *string   `json:"events_url" doc:"A command's server-sent events."`
	PreviewURL     string    `json:"preview_url,omitempty" doc:"An HTTP port, for a browser. It holds the token."`
	Token          string    `json:"token" doc:"Opens this session, and nothing else."`
	ExpiresAt      time.Time `json:"expires_at"`
	TokenTransport []string  `json:"token_transport"`
}

// Process is a command that has started. The fields from State on are present once it has ended.
type Process struct {
	ProcessID string   `json:"process_id"`
	PID       uint32   `json:"pid"`
	Command   []string `json:"command"`
	Cwd       *string  `json:"cwd"`
	User      *string  `json:"user"`
	Tag       *string  `json:"tag"`

	State      string     `json:"state,omitempty"`
	ExitCode   *int       `json:"exit_code,omitempty"`
	ExitStatus ExitStatus `json:"exit_status,omitempty"`
	Signal     int        `json:"signal,omitempty"`
	ExitReason ExitReason `json:"exit_reason,omitempty"`
	EndedAt    *time.Time `json:"ended_at,omitempty"`
	Usage      *Usage     `json:"usage,omitempty"`
}

// ProcessSignalRequest sends a signal.
type ProcessSignalRequest struct {
	Signal int  `json:"signal" doc:"1 to 64."`
	Group  bool `json:"group,omitempty" doc:"Signals the whole process group, as a terminal does."`
}

// Exit is how a command ended.
type Exit struct {
	ExitCode        int        `json:"exit_code" doc:"The program's own, 128 plus a signal's number, or 124 after a timeout."`
	Status          ExitStatus `json:"status"`
	Signal          int        `json:"signal,omitempty"`
	ExitReason      ExitReason `json:"exit_reason,omitempty" doc:"timed_out, out_of_memory, cpu_time_limit, process_limit, output_limit or disk_full."`
	OutputTruncated bool       `json:"output_truncated"`
	Usage           Usage      `json:"usage"`

	EgressReport
}

// Usage covers a command and all that it started, as the guest reports it.
type Usage struct {
	WallTimeMS      float64 `json:"wall_time_ms"`
	CPUTimeMS       float64 `json:"cpu_time_ms"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`
}

// ExitStatus says what ended a command.
type ExitStatus string

// The exit statuses.
const (
	ExitExited   ExitStatus = "exited"
	ExitSignaled ExitStatus = "signaled"
	ExitTimedOut ExitStatus = "timed_out"
	ExitUnknown  ExitStatus = "unknown"
)

// Values lists the exit statuses.
func (ExitStatus) Values() []ExitStatus {
	return []ExitStatus{ExitExited, ExitSignaled, ExitTimedOut, ExitUnknown}
}
