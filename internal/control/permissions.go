package control

import (
	"cmp"
	"context"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// Permit says early what a call that needs the scope would.
func (*Control) Permit(ctx context.Context, scope apiv1.Scope) error {
	_, err := permit(ctx, scope)
	return err
}

// permit returns the caller if it has the scope. Every exported method starts with this, or with permitOn.
func permit(ctx context.Context, scope apiv1.Scope) (*caller, error) {
	who, entered := ctx.Value(callerKey{}).(*caller)
	if !entered {
		return nil, errs.New(errs.Unauthorized, "the call has no token")
	}
	return who, firstError(context.Cause(who.visit.ctx), who.require(scope))
}

func (who *caller) require(scope apiv1.Scope) error {
	if who.admin || scope == apiv1.ScopeSelf || slices.Contains(who.token.Grant.Scopes, scope) {
		return nil
	}
	lack := "the token lacks the scope " + string(scope)
	if scope == apiv1.ScopeAdmin {
		lack = "only the admin token may do this"
	}
	return errs.New(errs.Forbidden, "%s", lack).With("reason", apiv1.ReasonMissingScope).With("scope", string(scope))
}

// permitOn is permit for a call on a sandbox. One that is beyond the token's bounds can be described, and no more.
func (c *Control) permitOn(ctx context.Context, scope apiv1.Scope, id string) (who *caller, sandbox store.Sandbox, err error) {
	if who, err = permit(ctx, scope); err != nil {
		return nil, sandbox, err
	} else if scope == apiv1.ScopeRead {
		sandbox, err = c.visible(ctx, who, id)
	} else {
		sandbox, err = c.usable(ctx, who, id)
	}
	return who, sandbox, err
}

func (c *Control) visible(ctx context.Context, who *caller, id string) (store.Sandbox, error) {
	if err := who.mayName(id); err != nil {
		return store.Sandbox{}, err
	}
	sandbox, err := c.store.Sandbox(ctx, id)
	if err == nil && !who.sees(sandbox.ProjectID, id) {
		return store.Sandbox{}, hidden("sandbox", id)
	}
	return sandbox, err
}

// usable also has the request end if the sandbox comes to be beyond the token's bounds.
func (c *Control) usable(ctx context.Context, who *caller, id string) (store.Sandbox, error) {
	c.visiting(who.visit, id)
	sandbox, err := c.visible(ctx, who, id)
	if err != nil {
		return sandbox, err
	}
	return sandbox, firstError(who.mayUseIfCarrier(sandbox), checkFit(who.token.Grant, sandbox.Settings))
}

// mayName is what can be said of a sandbox without its record.
func (who *caller) mayName(id string) error {
	if err := sandboxID.check("sandbox_id", id); err != nil {
		return err
	} else if !who.sees(who.project.ID, id) {
		return hidden("sandbox", id)
	}
	return nil
}

func (who *caller) sees(project, sandbox string) bool {
	return project == who.project.ID && sandbox == cmp.Or(who.token.Grant.SandboxID, sandbox)
}

// mention names a sandbox in an error only to a caller that could have listed it.
func (who *caller) mention(project, sandbox string) string {
	if who.admin || who.require(apiv1.ScopeRead) == nil && who.sees(project, sandbox) {
		return "the sandbox " + sandbox
	}
	return "a sandbox"
}

// hiddenError is for a record that is not the caller's. Only hutch itself can tell it from that for a missing one.
type hiddenError struct{ error }

func (e hiddenError) Unwrap() error { return e.error }

func hidden(kind, id string) error { return hiddenError{store.Missing(kind, id)} }

func (who *caller) mayCreate() error {
	if only := who.token.Grant.SandboxID; only != "" {
		return beyond("sandbox_id", "the token is for %s alone, and can make no other sandbox", only)
	}
	return nil
}

func (who *caller) mayUseSecret(field, name string) error {
	if err := checkSecretName(field, name); err != nil {
		return err
	} else if allowed := who.token.Grant.Secrets; !within(allowed, name) {
		return beyond(field, "the token may use only the secrets %q", allowed)
	}
	return nil
}

// usualSize is that of a template's sandboxes, unless their creates say otherwise.
func usualSize(template image.Size) runtime.Size {
	return runtime.Size(template.Or(image.Size(defaultSize)))
}

// sizeFor fills in what a request left out with the template's usual size, or with the token's cap if that is lower.
func (who *caller) sizeFor(asked runtime.Size, template image.Size) (size runtime.Size, err error) {
	caps, defaults := who.token.Grant.Size, usualSize(template)
	for _, d := range dimensions {
		usual := *d.of(&defaults)
		*d.of(&size) = cmp.Or(*d.of(&asked), min(usual, cmp.Or(*d.of(&caps), usual)))
	}
	return size, checkSize("resources.", size, caps)
}
