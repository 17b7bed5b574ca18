package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
)

const (
	contextsPath = sandboxPath + "/contexts"
	contextPath  = contextsPath + "/{context_id}"
)

var codeRoutes = []route{
	manage(http.MethodPost, sandboxPath+"/code", "runCode", "Run code in the sandbox's interpreter. As a stream, each event's data is a CodeEvent.",
		apiv1.ScopeExec, mayStream, http.StatusOK, runCode).withEvents(apiv1.CodeEvent{}),
	manage(http.MethodPost, contextsPath, "createCodeContext", "Start a context of the interpreter.",
		apiv1.ScopeExec, 0, http.StatusCreated, createCodeContext),
	manage(http.MethodGet, contextsPath, "listCodeContexts", "List the default contexts, and then the others, oldest first.",
		apiv1.ScopeExec, paged, http.StatusOK, listCodeContexts),
	manage(http.MethodPost, contextPath+":interrupt", "interruptCodeContext", "Interrupt the code that runs in a context.",
		apiv1.ScopeExec, 0, http.StatusOK, changeCodeContext(interpreter.Interrupt)),
	manage(http.MethodPost, contextPath+":restart", "restartCodeContext", "Empty a context.",
		apiv1.ScopeExec, 0, http.StatusOK, changeCodeContext(interpreter.Restart)),
	manage(http.MethodDelete, contextPath, "deleteCodeContext", "End a context. A default one starts again when it is next used.",
		apiv1.ScopeExec, 0, http.StatusOK, changeCodeContext(interpreter.Delete)),
}

func runCode(c *call, r apiv1.RunCodeRequest) (execution apiv1.Execution, err error) {
	// Empty code is allowed, so only the body shows a mistyped key.
	var given struct{ Code *string }
	if r.Code == "" && (json.Unmarshal(c.body, &given) != nil || given.Code == nil) {
		return apiv1.Execution{}, errs.Field("code", "is required")
	}
	if c.accepts(eventStream) {
		return execution, c.streamCode(r)
	}
	var stdout, stderr strings.Builder
	execution.Results = []apiv1.CodeResult{}
	execution.ExecutionEnd, err = c.Control.RunCode(c.ctx, c.parameters["sandbox_id"], r, func(event apiv1.CodeEvent) error {
		switch event.Type {
		case apiv1.CodeEventStdout:
			stdout.WriteString(event.Text)
		case apiv1.CodeEventStderr:
			stderr.WriteString(event.Text)
		case apiv1.CodeEventResult:
			execution.Results = append(execution.Results, *event.Result)
		case apiv1.CodeEventError:
			execution.Error = event.Error
		default:
		}
		return nil
	})
	execution.Stdout, execution.Stderr = stdout.String(), stderr.String()
	return execution, err
}

// streamCode opens the stream once the code is accepted, so that a refusal has a status of its own.
func (c *call) streamCode(r apiv1.RunCodeRequest) error {
	var out *eventWriter
	send := func(event apiv1.CodeEvent) error {
		if out == nil {
			out, c.streamed = openEventWriter(c.w, http.StatusOK), true
		}
		data, err := json.Marshal(event)
		if err == nil {
			out.write(fmt.Appendf(nil, "event: %s\ndata: %s\n\n", event.Type, data)) // a client that has left ends c.ctx
		}
		return err
	}
	end, err := c.Control.RunCode(c.ctx, c.parameters["sandbox_id"], r, send)
	if out == nil {
		return err
	}
	defer out.close()
	if err == nil {
		return send(apiv1.CodeEvent{Type: apiv1.CodeEventEnd, End: &end})
	}
	failure, _ := c.explain(err)
	return send(apiv1.CodeEvent{Type: apiv1.CodeEventFailure, Failure: failure})
}

func createCodeContext(c *call, r apiv1.CreateCodeContextRequest) (apiv1.CodeContext, error) {
	return c.Control.CreateCodeContext(c.ctx, c.parameters["sandbox_id"], r)
}

func listCodeContexts(c *call, _ none) (apiv1.Page[apiv1.CodeContext], error) {
	return list(c,
		func(after string, limit int) ([]apiv1.CodeContext, bool, error) {
			return c.Control.CodeContexts(c.ctx, c.parameters["sandbox_id"], after, limit)
		},
		func(context apiv1.CodeContext) (string, apiv1.CodeContext) { return context.ID, context })
}

func changeCodeContext(change interpreter.Change) func(*call, none) (apiv1.OK, error) {
	return func(c *call, _ none) (apiv1.OK, error) {
		return apiv1.OK{OK: true}, c.Control.ChangeCodeContext(c.ctx, c.parameters["sandbox_id"], c.parameters["context_id"], change)
	}
}
