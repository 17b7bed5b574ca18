package control

import (
	"context"
	"regexp"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/secret"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// minSecretBytes keeps masking from blanking out ordinary text.
	minSecretBytes = 4
	maxSecretBytes = 8192
)

// secretName is that of a variable, which by default holds the placeholder.
var secretName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)

// checkSecretName does not repeat the name, which may be a value given in its place.
func checkSecretName(field, name string) error {
	if !secretName.MatchString(name) {
		return errs.Field(field, "a secret's name has up to 64 letters, digits and underscores, as GITHUB_TOKEN does, and no digit first")
	}
	return nil
}

// SecretValues returns the only way to a secret's value. It is for the gateway.
func SecretValues(records *store.Store, vault *secret.Vault) func(ctx context.Context, name string) (string, error) {
	return func(ctx context.Context, name string) (string, error) {
		record, err := records.Secret(ctx, name)
		if err != nil {
			return "", err
		}
		return vault.Open(record.Name, record.Sealed)
	}
}

// SetSecret stores a value, which the next request of every sandbox then gets.
func (c *Control) SetSecret(ctx context.Context, name, value string) (store.Secret, error) {
	if err := checkSecretName("name", name); err != nil {
		return store.Secret{}, err
	} else if len(value) < minSecretBytes || len(value) > maxSecretBytes {
		return store.Secret{}, errs.Field("value", "must have %d to %d bytes", minSecretBytes, maxSecretBytes)
	} else if !httpguts.ValidHeaderFieldValue(value) || strings.TrimSpace(value) != value {
		return store.Secret{}, errs.Field("value", "must fit a header: one line, with no control character, and no space at either end")
	}
	sealed, err := c.options.Vault.Seal(name, value)
	if err != nil {
		return store.Secret{}, err
	}
	now := store.Now()
	return c.store.SetSecret(ctx, store.Secret{ID: uuid.NewString(), Name: name, Sealed: sealed, CreatedAt: now, UpdatedAt: now})
}

// Secret describes one.
func (c *Control) Secret(ctx context.Context, name string) (store.Secret, error) {
	if err := checkSecretName("name", name); err != nil {
		return store.Secret{}, err
	}
	return c.store.Secret(ctx, name)
}

// Secrets lists those whose names sort after one.
func (c *Control) Secrets(ctx context.Context, afterName string, limit int) (page []store.Secret, more bool, err error) {
	page, err = c.store.Secrets(ctx, afterName, limit+1)
	return page[:min(len(page), limit)], len(page) > limit, err
}

// RemoveSecret refuses while a sandbox's policy names it.
func (c *Control) RemoveSecret(ctx context.Context, name string) (store.Secret, error) {
	record, err := c.Secret(ctx, name)
	if err != nil {
		return record, err
	}
	users, _, err := c.Sandboxes(ctx, Filter{secret: name}, "", 1)
	if err != nil {
		return record, err
	} else if len(users) > 0 {
		return record, errs.New(errs.Precondition, "the sandbox %s uses the secret %s: delete that or change its policy, or give the secret a new value",
			users[0].ID, name).With("reason", "in_use")
	}
	return record, c.store.RemoveSecret(ctx, record.ID)
}
