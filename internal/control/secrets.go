package control

import (
	"context"
	"path"
	"regexp"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// minSecretBytes keeps masking from blanking out ordinary text.
	minSecretBytes = 4
	maxSecretBytes = 8192
)

var secretName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// checkSecretName does not repeat the name, which may be a value given in its place.
func checkSecretName(field, name string) error {
	if !secretName.MatchString(name) || isSecretID(name) {
		return errs.Field(field, "a secret's name has up to 128 letters, digits, hyphens and underscores, as GITHUB_TOKEN does, and is no UUID")
	}
	return nil
}

func isSecretID(text string) bool { return len(text) == uuidLength && uuid.Validate(text) == nil }

// secretValue is the only way to one. It is for a sandbox's gateway.
func (c *Control) secretValue(ctx context.Context, sandbox, name string) (string, error) {
	var project string
	// A node asks any replica.
	if c.withEntry(sandbox, func(e *entry) { project = e.project }); project == "" {
		holder, err := c.store.Sandbox(ctx, sandbox)
		if project = holder.ProjectID; err != nil {
			return "", err
		}
	}
	record, err := c.store.Secret(ctx, project, name)
	if err != nil {
		return "", err
	}
	return c.options.Vault.Open(sealedAs(project, name), record.Sealed)
}

// sealedAs keeps a value from opening in another project.
func sealedAs(project, name string) string { return path.Join(ownerOf(project), name) }

// permitOnSecret takes a name that is within the token's bounds, whether or not a secret has it.
func permitOnSecret(ctx context.Context, scope apiv1.Scope, name string) (*caller, error) {
	who, err := permit(ctx, scope)
	if err != nil {
		return nil, err
	}
	return who, who.mayUseSecret("name", name)
}

// SecretOptions qualify SetSecret.
type SecretOptions struct {
	// Metadata replaces all of it, unless it is nil.
	Metadata map[string]string
	OnlyNew  bool
}

// SetSecret stores a value, which the next request of every sandbox then gets.
func (c *Control) SetSecret(ctx context.Context, name, value string, o SecretOptions) (store.Secret, error) {
	who, err := permitOnSecret(ctx, apiv1.ScopeSecretsWrite, name)
	if err := firstError(err, metadataLimits.check("metadata", o.Metadata)); err != nil {
		return store.Secret{}, err
	}
	if len(value) < minSecretBytes || len(value) > maxSecretBytes {
		return store.Secret{}, errs.Field("value", "must have %d to %d bytes", minSecretBytes, maxSecretBytes)
	} else if !httpguts.ValidHeaderFieldValue(value) || strings.TrimSpace(value) != value {
		return store.Secret{}, errs.Field("value", "must fit a header: one line, with no control character, and no space at either end")
	}
	sealed, err := c.options.Vault.Seal(sealedAs(who.project.ID, name), value)
	if err != nil {
		return store.Secret{}, err
	}
	now := store.Now()
	record, err := c.store.SetSecret(ctx, store.Secret{
		ID: uuid.NewString(), ProjectID: who.project.ID, Name: name, Sealed: sealed, CreatedAt: now, UpdatedAt: now, Version: 1, Metadata: o.Metadata,
	}, o.OnlyNew)
	c.record(ctx, "", "secret.set", err, details{"secret": name})
	return record, err
}

// Secret describes one.
func (c *Control) Secret(ctx context.Context, name string) (store.Secret, error) {
	who, err := permitOnSecret(ctx, apiv1.ScopeSecretsRead, name)
	if err != nil {
		return store.Secret{}, err
	}
	return c.store.Secret(ctx, who.project.ID, name)
}

// SecretByID is Secret for an ID.
func (c *Control) SecretByID(ctx context.Context, id string) (store.Secret, error) {
	who, err := permit(ctx, apiv1.ScopeSecretsRead)
	if err != nil {
		return store.Secret{}, err
	}
	record, err := c.store.Secret(ctx, who.project.ID, id)
	if err == nil && !within(who.token.Grant.Secrets, record.Name) {
		return store.Secret{}, hidden("secret", id)
	}
	return record, err
}

// Secrets lists those whose names sort after one.
func (c *Control) Secrets(ctx context.Context, afterName string, limit int) (page []store.Secret, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeSecretsRead)
	for more = true; err == nil && more && len(page) <= limit; {
		var batch []store.Secret
		batch, err = c.store.Secrets(ctx, who.project.ID, afterName, loadBatch)
		for _, record := range batch {
			if afterName = record.Name; within(who.token.Grant.Secrets, record.Name) {
				page = append(page, record)
			}
		}
		more = len(batch) == loadBatch
	}
	return firstOf(page, limit, err)
}

// firstOf makes a page from a list that was asked for with one item more.
func firstOf[Item any](items []Item, limit int, err error) (page []Item, more bool, _ error) {
	return items[:min(len(items), limit)], len(items) > limit, err
}

// RemoveSecret refuses while a sandbox's policy names it.
func (c *Control) RemoveSecret(ctx context.Context, name string) (store.Secret, error) {
	who, err := permitOnSecret(ctx, apiv1.ScopeSecretsWrite, name)
	if err != nil {
		return store.Secret{}, err
	}
	record, err := c.store.Secret(ctx, who.project.ID, name)
	if err != nil {
		return record, err
	}
	users, _, err := c.findSandboxes(ctx, who.project.ID, Filter{secret: name}, "", 1)
	if err != nil {
		return record, err
	} else if len(users) > 0 {
		return record, errs.New(errs.Precondition, "%s uses the secret %s: delete that or change its policy, or give the secret a new value",
			who.mention(users[0].ProjectID, users[0].ID), name).With("reason", "in_use")
	}
	err = c.store.RemoveSecret(ctx, record.ID)
	c.record(ctx, "", "secret.remove", err, details{"secret": name})
	return record, err
}
