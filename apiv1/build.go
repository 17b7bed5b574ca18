package apiv1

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
