package apiv1

import "time"

// SandboxChanges is what has happened to a project's sandboxes since a cursor.
type SandboxChanges struct {
	// Cursor is for the next request.
	Cursor string `json:"cursor"`
	// Reset says that the changes are not known: list the sandboxes, and go on from Cursor.
	Reset bool `json:"reset"`
	// Changed are as they are now. One may also be here unchanged.
	Changed []Sandbox `json:"changed"`
	Deleted []string  `json:"deleted"`
}

// RecentCommand is one that runs, or has ended lately.
type RecentCommand struct {
	Process
	Terminal  bool      `json:"terminal"`
	CreatedAt time.Time `json:"created_at"`
}

// RecentCommands are a sandbox's latest, newest first.
type RecentCommands struct {
	Data []RecentCommand `json:"data"`
}

// CommandOutput is the end of what a command has printed.
type CommandOutput struct {
	Pieces []OutputPiece `json:"pieces"`
	// Skipped says that there was output before it, and Ended that there will be none after.
	Skipped bool `json:"skipped"`
	Ended   bool `json:"ended"`
}

// OutputPiece is some bytes of stdout or of stderr.
type OutputPiece struct {
	Stderr bool   `json:"stderr"`
	Data   []byte `json:"data_base64"`
}

// ConsoleLink signs one browser in to the web console, as the token that asked for it.
type ConsoleLink struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}
