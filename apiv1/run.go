package apiv1

// RunRequest asks for one command, in a sandbox that is made for it and deleted afterwards.
type RunRequest struct {
	Template  string     `json:"template,omitempty" doc:"The default is base."`
	Snapshot  string     `json:"snapshot,omitempty" doc:"The ID of one to start from instead. That needs sandboxes:create too."`
	Runtime   string     `json:"runtime,omitempty"`
	Resources *Resources `json:"resources,omitempty"`

	RequireIsolation string `json:"require_isolation,omitempty" doc:"vm or application-kernel: refuses any weaker runtime."`

	NodeSelector map[string]string `json:"node_selector,omitempty" doc:"In a cluster, the labels that its node must have."`

	NetworkPolicy *NetworkPolicy `json:"network_policy,omitempty" doc:"The default is no network."`

	Volumes []VolumeMount `json:"volumes,omitempty" doc:"Up to four. Each needs volumes:write, or volumes:read if it is read-only."`

	CreateCommandRequest

	Files       []RunFile `json:"files,omitempty" doc:"Written before the command starts, as its user."`
	Stdin       string    `json:"stdin,omitempty"`
	StdinBase64 []byte    `json:"stdin_base64,omitempty" doc:"In place of stdin, for bytes that are not text."`
	Collect     []string  `json:"collect,omitempty" doc:"Paths of files to return."`
}

// RunFile is a file to write. Missing folders are made.
type RunFile struct {
	Path string `json:"path" doc:"Absolute, or relative to the command's directory."`
	Text string `json:"text,omitempty"`
	Data []byte `json:"data_base64,omitempty" doc:"In place of text."`
	Mode *int   `json:"mode,omitempty" doc:"The default is 420, which is 0644."`
}

// RunResult is how a run ended. The command's failure is not the request's.
type RunResult struct {
	Exit

	Stdout       *string `json:"stdout" doc:"Null if the bytes are not UTF-8."`
	StdoutBase64 []byte  `json:"stdout_base64"`
	Stderr       *string `json:"stderr" doc:"Null if the bytes are not UTF-8."`
	StderrBase64 []byte  `json:"stderr_base64"`

	Files     []CollectedFile `json:"files" doc:"One for each path in collect, in order."`
	SandboxID string          `json:"sandbox_id"`
	Runtime   string          `json:"runtime"`
	Isolation string          `json:"isolation"`
}

// CollectedFile has either content or an error.
type CollectedFile struct {
	Path  string  `json:"path"`
	Text  *string `json:"text" doc:"Null if the bytes are not UTF-8."`
	Data  []byte  `json:"data_base64" nullable:"true"`
	Error *Error  `json:"error"`
}
