package control

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/guest"
	"github.com/hutch-sandbox/hutch/internal/interpreter"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func checkContextID(field, id string) error {
	if slices.Contains(interpreter.Languages, id) {
		return nil
	}
	return codeContextID.check(field, id)
}

func (c *Control) askInterpreter(ctx context.Context, sandbox store.Sandbox, call func(interpreter.Site, *guest.Client) error) error {
	site, _, err := c.interpreterOf(sandbox)
	if err != nil {
		return err
	}
	defer c.useForCommand(sandbox.ID)()
	err = c.persist(ctx, sandbox.ID, wakeForCommand, func(agent *guest.Client) error { return call(site, agent) })
	return c.masksIn(sandbox.ID).failure(err)
}

// CreateCodeContext returns once the context can run code.
func (c *Control) CreateCodeContext(ctx context.Context, id string, r apiv1.CreateCodeContextRequest) (made apiv1.CodeContext, err error) {
	_, sandbox, err := c.permitOn(ctx, apiv1.ScopeExec, id)
	language, unknown := resolveLanguage(r.Language)
	if err := firstError(err, unknown, checkText("cwd", r.Cwd, maxPathBytes)); err != nil {
		return made, err
	}
	wanted := apiv1.CodeContext{ID: codeContextID.new(), Language: language, Cwd: r.Cwd}
	err = c.askInterpreter(ctx, sandbox, func(site interpreter.Site, agent *guest.Client) (err error) {
		made, err = site.Create(ctx, agent, wanted)
		return err
	})
	c.record(ctx, id, "context.create", err, details{"context": wanted.ID, "language": language, "cwd": r.Cwd})
	made.Cwd = c.masksIn(id).text(made.Cwd)
	return made, err
}

// CodeContexts lists a sandbox's that come after an ID: the default ones, and then the others, oldest first.
func (c *Control) CodeContexts(ctx context.Context, id, afterID string, limit int) (page []apiv1.CodeContext, more bool, err error) {
	_, sandbox, err := c.permitOn(ctx, apiv1.ScopeExec, id)
	if err != nil {
		return nil, false, err
	}
	err = c.askInterpreter(ctx, sandbox, func(site interpreter.Site, agent *guest.Client) (err error) {
		page, err = site.Contexts(ctx, agent)
		return err
	})
	page = slices.DeleteFunc(page, func(x apiv1.CodeContext) bool { return afterID != "" && compareContexts(x.ID, afterID) <= 0 })
	slices.SortFunc(page, func(a, b apiv1.CodeContext) int { return compareContexts(a.ID, b.ID) })
	for i := range page {
		page[i].Cwd = c.masksIn(id).text(page[i].Cwd)
	}
	return firstOf(page, limit, err)
}

func compareContexts(a, b string) int {
	// As a uint, the -1 of a context that is no default comes last.
	return cmp.Or(cmp.Compare(uint(slices.Index(interpreter.Languages, a)), uint(slices.Index(interpreter.Languages, b))), strings.Compare(a, b))
}

// ChangeCodeContext interrupts, restarts or deletes one.
func (c *Control) ChangeCodeContext(ctx context.Context, id, contextID string, change interpreter.Change) error {
	_, sandbox, err := c.permitOn(ctx, apiv1.ScopeExec, id)
	if err := firstError(err, checkContextID("context_id", contextID)); err != nil {
		return err
	}
	err = c.askInterpreter(ctx, sandbox, func(site interpreter.Site, agent *guest.Client) error {
		return site.Change(ctx, agent, contextID, change)
	})
	c.record(ctx, id, "context."+string(change), err, details{"context": contextID})
	return err
}
