package e2b

import (
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
)

// codeTimeout is far off, since the SDKs keep their own, and hang up at it.
const codeTimeout = 24 * time.Hour

var interpreterRoutes = []route{
	withAccess("POST /execute", execute),
	withAnyToken("POST /contexts", createContext),
	withAnyToken("GET /contexts", listContexts),
	withAnyToken("POST /contexts/{context}/restart", changeContext(interpreter.Restart)),
	withAnyToken("DELETE /contexts/{context}", changeContext(interpreter.Delete)),
}

func execute(c *call) error {
	var asked struct {
		Code     string            `json:"code"`
		Context  string            `json:"context_id"`
		Language string            `json:"language"`
		Env      map[string]string `json:"env_vars"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	request := apiv1.RunCodeRequest{
		Code: asked.Code, Context: asked.Context, Language: asked.Language, Env: asked.Env, Timeout: apiv1.Duration(codeTimeout),
	}
	out := &lineWriter{call: c}
	defer out.close()
	end, err := c.Control.RunCode(c.ctx, c.sandbox, request, func(event apiv1.CodeEvent) error {
		if event.Type == apiv1.CodeEventAccepted {
			return out.open()
		}
		return out.send(presentCodeEvent(event))
	})
	switch {
	case c.begun && errors.Is(err, errs.Guest):
		_, message := c.explain(err)
		return out.send(errorLine(apiv1.CodeError{Name: "InterpreterError", Value: message, Traceback: message}))
	case err != nil:
		return unknownContext(err)
	}
	return out.send(presentCodeEnd(end)...)
}

// unknownContext makes an ID that cannot be one a context that is not found.
func unknownContext(err error) error {
	if field := errs.From(err).Detail("field"); field == "context" || field == "context_id" {
		return withStatus(http.StatusNotFound, err)
	}
	return err
}

func createContext(c *call) error {
	var request apiv1.CreateCodeContextRequest
	if err := c.decode(&request); err != nil {
		return err
	}
	made, err := c.Control.CreateCodeContext(c.ctx, c.sandbox, request)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, made)
}

func listContexts(c *call) error {
	all, _, err := c.Control.CodeContexts(c.ctx, c.sandbox, "", math.MaxInt)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, append([]apiv1.CodeContext{}, all...))
}

func changeContext(change interpreter.Change) func(*call) error {
	return func(c *call) error {
		if err := c.Control.ChangeCodeContext(c.ctx, c.sandbox, c.r.PathValue("context"), change); err != nil {
			return unknownContext(err)
		}
		return c.reply(http.StatusOK, empty{})
	}
}
