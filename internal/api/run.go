package api

import (
	"cmp"
	"fmt"
	"unicode/utf8"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

var refusedInRun = map[string]string{
	"pty":    "needs a WebSocket: create a sandbox and a command",
	"detach": "needs a sandbox that stays: create one, and a command",
}

func run(c *call, r apiv1.RunRequest) (apiv1.RunResult, error) {
	request, err := runRequest(r)
	if err == nil {
		request.Sandbox.Network, err = c.policyIn()
	}
	if err = cmp.Or(err, c.refuse(refusedInRun), c.checkLimitNames()); err != nil {
		return apiv1.RunResult{}, err
	}
	result, err := c.Control.Run(c.ctx, c.key(), request)
	if err != nil {
		return apiv1.RunResult{}, err
	}
	shown := apiv1.RunResult{
		Exit: presentExit(result.Exit, result.Truncated), Files: make([]apiv1.CollectedFile, len(result.Files)),
		SandboxID: result.Sandbox.ID, Runtime: result.Sandbox.Runtime.Name, Isolation: string(result.Sandbox.Runtime.Isolation),
	}
	shown.EgressReport = result.Egress.Present()
	shown.Stdout, shown.StdoutBase64 = presentBytes(result.Stdout)
	shown.Stderr, shown.StderrBase64 = presentBytes(result.Stderr)
	for i, file := range result.Files {
		if shown.Files[i].Path = file.Path; file.Failure != nil {
			shown.Files[i].Error, _ = c.explain(file.Failure)
		} else {
			shown.Files[i].Text, shown.Files[i].Data = presentBytes(file.Content)
		}
	}
	return shown, nil
}

func runRequest(r apiv1.RunRequest) (request control.RunRequest, err error) {
	if r.Snapshot == "" {
		r.Template = cmp.Or(r.Template, apiv1.DefaultTemplate)
	}
	request = control.RunRequest{
		Sandbox: sandboxRequest(apiv1.CreateSandboxRequest{
			Template: r.Template, Snapshot: r.Snapshot, Runtime: r.Runtime, RequireIsolation: r.RequireIsolation, Resources: r.Resources,
			Volumes: r.Volumes, NodeSelector: r.NodeSelector,
		}),
		Command: commandRequest(r.CreateCommandRequest),
		Collect: r.Collect,
	}
	for i, file := range r.Files {
		content, err := textOrBytes(fmt.Sprintf("files[%d].text", i), file.Text, file.Data)
		if err != nil {
			return request, err
		}
		request.Files = append(request.Files, control.File{Path: file.Path, Content: content, Mode: file.Mode})
	}
	request.Stdin, err = textOrBytes("stdin", r.Stdin, r.StdinBase64)
	return request, err
}

func textOrBytes(field, text string, data []byte) ([]byte, error) {
	if text != "" && len(data) > 0 {
		return nil, errs.Field(field, "cannot be given with its base64 form")
	}
	return append(data, text...), nil
}

// presentBytes never passes off bytes as text that they are not.
func presentBytes(data []byte) (text *string, exact []byte) {
	if utf8.Valid(data) {
		text = new(string(data))
	}
	if data == nil {
		data = []byte{}
	}
	return text, data
}
