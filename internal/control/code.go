package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// The limits of an execution. docs/interpreter.md lists them.
const (
	defaultCodeTimeout = 5 * time.Minute
	maxCodeBytes       = 1 << 20
	abandonTimeout     = 10 * time.Second
)

var languageAliases = map[string]string{"": apiv1.LanguagePython, "js": apiv1.LanguageJavaScript, "ts": apiv1.LanguageTypeScript}

func resolveLanguage(name string) (string, error) {
	lower := strings.ToLower(name)
	if language := cmp.Or(languageAliases[lower], lower); slices.Contains(interpreter.Languages, language) {
		return language, nil
	}
	return "", errs.Field("language", "%.64q is not supported: use one of %s", name, strings.Join(interpreter.Languages, ", ")).
		With("reason", apiv1.ReasonUnsupportedLanguage)
}

// contextFor checks a request, and returns the ID of the context that it is for.
func contextFor(r apiv1.RunCodeRequest) (string, error) {
	err := firstError(checkText("code", r.Code, maxCodeBytes), checkEnv(r.Env), checkMarked(r.Redact), checkDuration("timeout", time.Duration(r.Timeout)))
	switch {
	case err != nil:
		return "", err
	case r.Context == "":
		return resolveLanguage(r.Language)
	case r.Language != "":
		return "", errs.Field("language", "cannot be given with a context, which has its own")
	default:
		return r.Context, checkContextID("context", r.Context)
	}
}

// interpreterOf also returns the sandbox's marked values.
func (c *Control) interpreterOf(sandbox store.Sandbox) (interpreter.Site, []string, error) {
	launch, values, err := c.launchFor(sandbox, CommandRequest{Argv: []string{interpreter.Program}})
	return interpreter.Site{SandboxID: sandbox.ID, Launch: launch}, values, err
}

// RunCode passes an execution's events to emit, from CodeEventAccepted up to its end, which it returns. A result's forms are
// strings and json.RawMessages. It waits out a pause. If ctx ends or emit fails, the code is interrupted.
func (c *Control) RunCode(ctx context.Context, id string, r apiv1.RunCodeRequest, emit func(apiv1.CodeEvent) error) (apiv1.ExecutionEnd, error) {
	_, sandbox, err := c.permitOn(ctx, apiv1.ScopeExec, id)
	contextID, fault := contextFor(r)
	if err := firstError(err, fault); err != nil {
		return apiv1.ExecutionEnd{}, err
	}
	site, values, err := c.interpreterOf(sandbox)
	if err != nil {
		return apiv1.ExecutionEnd{}, err
	}
	x := &interpreter.Execution{
		Site: site, ID: rand.Text(), Context: contextID, Code: r.Code, Env: r.Env, Timeout: cmp.Or(time.Duration(r.Timeout), defaultCodeTimeout),
		Hide: maskOf(slices.Concat(values, r.Redact)),
	}
	defer c.useForCommand(id)()
	defer c.markMeanwhile(id, x.Hide)()
	if _, err := c.reach(ctx, id, wakeForCommand); err != nil {
		return apiv1.ExecutionEnd{}, err
	}
	began, status := time.Now(), "ok"
	x.Emit = func(event apiv1.CodeEvent) error {
		if event.Type == apiv1.CodeEventError {
			status = "error"
		}
		return emit(event)
	}
	c.record(ctx, id, "code.start", nil, details{"session": x.ID, "context": contextID, "code": r.Code})
	err = c.persist(ctx, id, keepWaiting, func(agent *guest.Client) error { return x.Follow(ctx, agent) })
	if err != nil {
		status = string(apiv1.ExitUnknown)
		err = cmp.Or(c.abandon(ctx, x), err)
	} else if x.End.TimedOut {
		status = string(apiv1.ExitTimedOut)
	}
	c.record(ctx, id, "code.end", err, details{"session": x.ID, "status": status, "wall_time_ms": decimal(time.Since(began).Milliseconds())})
	x.End.EgressReport = c.egressDuring(id, began, time.Now()).Present()
	return x.End, c.masksIn(id).failure(err)
}

// abandon stops code that nobody follows. It fails only if the sandbox is gone, which then explains whatever else has failed.
func (c *Control) abandon(ctx context.Context, x *interpreter.Execution) error {
	if !x.MayRun() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	// Where this cannot reach it, its timeout does.
	agent, err := c.reach(ctx, x.SandboxID, refuse)
	if err == nil {
		_ = x.Abandon(ctx, agent)
	} else if errs.From(err).Class == errs.NotFound {
		return err
	}
	return nil
}

// markMeanwhile has a sandbox's audit records hide more values, until release.
func (c *Control) markMeanwhile(id string, hide *mask.Mask) (release func()) {
	c.withEntry(id, func(e *entry) { e.codeMasks = append(e.codeMasks, hide) })
	return func() {
		c.withEntry(id, func(e *entry) {
			e.codeMasks = slices.DeleteFunc(e.codeMasks, func(m *mask.Mask) bool { return m == hide })
		})
	}
}

// confineInterpreter ends the one that a template has started, which could lend sudo to a sandbox that is to have none. The
// first call starts another, within the sandbox's bounds.
func (c *Control) confineInterpreter(ctx context.Context, sandbox store.Sandbox, action store.Action) {
	mayHaveBooted := action == store.Create || action == store.Rollback || wakes(action)
	if !sandbox.NoNewPrivileges || !mayHaveBooted {
		return
	}
	agent, err := c.node.Guest(ctx, sandbox.ID)
	if err == nil {
		err = node.KillStart(ctx, agent, interpreter.StartCommand)
	}
	if err != nil && !errors.Is(err, guest.ErrDisconnected) {
		c.log.Warn("cannot end the template's interpreter", "sandbox", sandbox.ID, "error", err)
	}
}
