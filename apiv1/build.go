package apiv1

import "time"

// BuildRequest asks for a template, made from a Dockerfile. It travels as the query of a request whose body is the
// context, a tar. Only Name is required.
type BuildRequest struct {
	// Name is name or name:tag.
	Name string
	// Dockerfile is a path within the context.
	Dockerfile string
	// Target is the stage to build, in place of the last.
	Target  string
	Args    map[string]string
	NoCache bool
	Timeout Duration
	// Redact has values to mask in the events. They stay in the template wherever a step puts them.
	Redact []string

	// Start is an argv that runs at every boot of the template, and stays. A boot is over once Ready has succeeded.
	Start, Ready []string
	ReadyTimeout Duration

	// These are for the sandboxes that run the steps.
	Runtime, RequireIsolation string
	Resources                 Resources
	NetworkPolicy             *NetworkPolicy
}

// BuildEventType says which fields of a BuildEvent are set.
type BuildEventType string

// The types. A stream ends with one of the last two.
const (
	BuildStep   BuildEventType = "step"   // Step, Steps, Line, Text
	BuildCached BuildEventType = "cached" // the last step was not run again
	BuildStdout BuildEventType = "stdout" // Data
	BuildStderr BuildEventType = "stderr" // Data
	BuildNote   BuildEventType = "note"   // Text
	BuildEgress BuildEventType = "egress" // Egress, of the last step
	BuildBuilt  BuildEventType = "built"  // Result
	BuildFailed BuildEventType = "error"  // Error
)

// BuildEvent is what a build did next.
type BuildEvent struct {
	Type   BuildEventType `json:"type"`
	Step   int            `json:"step,omitempty"`
	Steps  int            `json:"steps,omitempty"`
	Line   int            `json:"line,omitempty"`
	Text   string         `json:"text,omitempty"`
	Data   []byte         `json:"data_base64,omitempty"`
	Egress *EgressReport  `json:"egress,omitempty"`
	Result *BuildResult   `json:"result,omitempty"`
	Error  *Error         `json:"error,omitempty"`
}

// BuildResult names the template that a build made.
type BuildResult struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// HeaderBuildID is on the reply that has a build's events, and names its record.
const HeaderBuildID = "Hutch-Build-Id"

// BuildState is how far a build has come.
type BuildState string

// Values lists the states, in order. Only a build by E2B's SDKs waits, for its uploads.
func (BuildState) Values() []BuildState {
	return []BuildState{"waiting", "building", "built", "failed"}
}

// Build is the record of one.
type Build struct {
	ID    string     `json:"id"`
	Name  string     `json:"name"`
	Tags  []string   `json:"tags"`
	State BuildState `json:"state"`
	// Digest is set once it is built, and Error once it has failed.
	Digest    string    `json:"digest,omitempty"`
	Error     *Error    `json:"error,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

// BuildLog is a build, and some lines of its log. The log is whole once the build has ended and Lines is empty.
type BuildLog struct {
	Build Build          `json:"build"`
	Lines []BuildLogLine `json:"lines"`
}

// BuildLogLine is a step, a line of its output, or a note.
type BuildLogLine struct {
	At time.Time `json:"at"`
	// Level is info, warn or error.
	Level string `json:"level"`
	Text  string `json:"text"`
}
