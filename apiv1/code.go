package apiv1

import "encoding/base64"

// InterpreterTemplate is the one that `hutch setup code-interpreter` builds.
const InterpreterTemplate = "code-interpreter"

// The values of the detail "reason" for code that did not run.
const (
	// ReasonNoInterpreter says that the sandbox's template has none.
	ReasonNoInterpreter       = "no_interpreter"
	ReasonUnsupportedLanguage = "unsupported_language"
)

// The languages of an interpreter. Each has a default context, whose ID is the language's name.
const (
	LanguagePython     = "python"
	LanguageJavaScript = "javascript"
	LanguageTypeScript = "typescript"
	LanguageBash       = "bash"
	LanguageR          = "r"
	LanguageJava       = "java"
)

// RunCodeRequest runs code in a context, which keeps its variables for the next.
type RunCodeRequest struct {
	Code     string            `json:"code"`
	Language string            `json:"language,omitempty" doc:"Selects that language's default context: python (the default), javascript, typescript, bash, or r or java if the template has them."`
	Context  string            `json:"context,omitempty" doc:"A context's ID, in place of a language."`
	Env      map[string]string `json:"env,omitempty" doc:"For this execution alone."`
	Timeout  Duration          `json:"timeout,omitempty" doc:"Interrupts the code, and keeps the context. Five minutes by default."`
	Redact   []string          `json:"redact,omitempty" doc:"Values to mask in its output, besides the sandbox's."`
}

// Execution is all that code gave. The code's failure is not the request's.
type Execution struct {
	Stdout  string       `json:"stdout"`
	Stderr  string       `json:"stderr"`
	Results []CodeResult `json:"results" doc:"What it displayed, and the value of its last expression, in order."`
	Error   *CodeError   `json:"error"`

	ExecutionEnd
}

// ExecutionEnd is how an execution ended.
type ExecutionEnd struct {
	Context         string `json:"context"`
	ExecutionCount  int    `json:"execution_count" doc:"Its number in the context, from 1. It is 0 if the code never began."`
	TimedOut        bool   `json:"timed_out"`
	StateLost       bool   `json:"state_lost" doc:"The context's process ended, so the next execution finds it empty."`
	OutputTruncated bool   `json:"output_truncated"`

	EgressReport
}

// CodeResult is one value, in each form that it has.
type CodeResult struct {
	Main bool           `json:"main" doc:"It is the value of the last expression."`
	Data map[string]any `json:"data" doc:"By media type, as in Jupyter: text, base64 for binary types, or any value for JSON types."`
}

// The media types that a result is most likely to have.
const (
	MediaText     = "text/plain"
	MediaHTML     = "text/html"
	MediaMarkdown = "text/markdown"
	MediaPNG      = "image/png"
	MediaJPEG     = "image/jpeg"
	MediaSVG      = "image/svg+xml"
	MediaJSON     = "application/json"
	// MediaTable is a DataFrame, as an object with a list for each column.
	MediaTable = "application/vnd.hutch.table+json"
	// MediaChart is what a matplotlib figure shows.
	MediaChart = "application/vnd.hutch.chart+json"
)

// Text returns the result's form of a textual media type, or "".
func (r CodeResult) Text(mediaType string) string {
	text, _ := r.Data[mediaType].(string)
	return text
}

// Bytes returns the result's form of a binary media type, or nil.
func (r CodeResult) Bytes(mediaType string) []byte {
	data, err := base64.StdEncoding.DecodeString(r.Text(mediaType))
	if err != nil || len(data) == 0 {
		return nil
	}
	return data
}

// CodeError is an exception that the code did not catch.
type CodeError struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback" doc:"Plain text."`
}

// CodeEvent is the data of one server-sent event of an execution. Type says which other field it has.
type CodeEvent struct {
	Type CodeEventType `json:"type"`

	Text    string        `json:"text,omitempty"`    // CodeEventStdout, CodeEventStderr
	Result  *CodeResult   `json:"result,omitempty"`  // CodeEventResult
	Error   *CodeError    `json:"error,omitempty"`   // CodeEventError
	End     *ExecutionEnd `json:"end,omitempty"`     // CodeEventEnd
	Failure *Error        `json:"failure,omitempty"` // CodeEventFailure
}

// CodeEventType is also the name of the server-sent event.
type CodeEventType string

// The types of an execution's event. The first is CodeEventAccepted, and the last CodeEventEnd or CodeEventFailure.
const (
	CodeEventAccepted CodeEventType = "accepted"
	CodeEventStdout   CodeEventType = "stdout"
	CodeEventStderr   CodeEventType = "stderr"
	CodeEventResult   CodeEventType = "result"
	CodeEventError    CodeEventType = "error"
	CodeEventEnd      CodeEventType = "end"
	CodeEventFailure  CodeEventType = "failure" // of the sandbox or the server, and not of the code
)

// Values lists the types.
func (CodeEventType) Values() []CodeEventType {
	return []CodeEventType{
		CodeEventAccepted, CodeEventStdout, CodeEventStderr, CodeEventResult, CodeEventError, CodeEventEnd, CodeEventFailure,
	}
}

// CreateCodeContextRequest asks for a context with a process of its own.
type CreateCodeContextRequest struct {
	Language string `json:"language,omitempty" doc:"The default is python."`
	Cwd      string `json:"cwd,omitempty" doc:"The default is that of the sandbox's commands. A missing folder is made."`
}

// CodeContext is where code runs, one execution at a time.
type CodeContext struct {
	ID       string `json:"id"`
	Language string `json:"language"`
	Cwd      string `json:"cwd" doc:"Where it starts."`
}
