package apiv1

import "time"

// CreateTerminalRequest asks for a command with a terminal.
type CreateTerminalRequest struct {
	Command []string          `json:"command,omitempty" doc:"The default is /bin/sh."`
	Cwd     string            `json:"cwd,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Redact  []string          `json:"redact,omitempty" doc:"Values to mask in its output, besides the sandbox's."`
	Timeout Duration          `json:"timeout,omitempty"`
	Limits  CommandLimits     `json:"limits,omitzero"`
	Size    *TerminalSize     `json:"size,omitempty" doc:"The default is 80 by 24."`
}

// CreatePortSessionRequest asks for access to a port on a sandbox's loopback.
type CreatePortSessionRequest struct {
	Port      int      `json:"port"`
	Protocol  string   `json:"protocol,omitempty" doc:"http (the default) or tcp."`
	ExpiresIn Duration `json:"expires_in,omitempty" doc:"Of the token: an hour by default, and 7 days at most."`
}

// Session is a command, or access to a port.
type Session struct {
	ID             string     `json:"id"`
	SandboxID      string     `json:"sandbox_id"`
	Kind           string     `json:"kind" doc:"process, terminal or port."`
	State          string     `json:"state" doc:"pending, open, closed, failed or revoked."`
	Scopes         []string   `json:"scopes"`
	TargetPort     *uint16    `json:"target_port"`
	TargetProtocol *string    `json:"target_protocol"`
	Attach         *Attach    `json:"attach" doc:"Only in the reply that makes the token."`
	CreatedAt      time.Time  `json:"created_at"`
	UpdatedAt      time.Time  `json:"updated_at"`
	ExpiresAt      *time.Time `json:"expires_at"`

	// hutch does not keep these.
	ReconnectCount      int     `json:"reconnect_count" doc:"Always 0."`
	LastReconnectReason *string `json:"last_reconnect_reason" doc:"Always null."`
	TargetPath          *string `json:"target_path" doc:"Always null."`
}

// Frame is a message that a client sends on a command's WebSocket. The server sends Events.
type Frame struct {
	Type FrameType `json:"type"`
	// Seq is the client's own, and comes back in the acknowledgement.
	Seq uint64 `json:"seq,omitempty"`

	Token string `json:"token,omitempty"` // FrameAttach
	// LastEventID is the Seq of the last output that the client has.
	LastEventID uint64 `json:"last_event_id,omitempty"` // FrameAttach
	// Writer names a client that numbers its input, in rising order, across connections. What it sends again is dropped.
	Writer string `json:"writer,omitempty"` // FrameAttach
	// Binary asks for output in binary messages.
	Binary bool `json:"binary,omitempty"` // FrameAttach

	Data   []byte `json:"data_base64,omitempty"` // FrameInput
	Signal int    `json:"signal,omitempty"`      // FrameSignal
	Group  bool   `json:"group,omitempty"`       // FrameSignal
	Cols   int    `json:"cols,omitempty"`        // FrameResize
	Rows   int    `json:"rows,omitempty"`        // FrameResize
}

// FrameType says which other fields a Frame has.
type FrameType string

// The types of frame.
const (
	FrameAttach     FrameType = "attach" // first, unless the request had the token
	FrameInput      FrameType = "input"
	FrameCloseStdin FrameType = "close_stdin"
	FrameHeartbeat  FrameType = "heartbeat"
	FrameSignal     FrameType = "signal"
	FrameResize     FrameType = "resize"
	FrameClose      FrameType = "close" // ends the stream, and not the command
)
