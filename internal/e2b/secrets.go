package e2b

import (
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const secretIDPrefix = "sec_"

var secretRoutes = []route{
	withKey("POST /secrets", apiv1.ScopeSecretsWrite, createSecret),
	withKey("GET /secrets", apiv1.ScopeSecretsRead, listSecrets),
	withKey("GET /secrets/{secret}", apiv1.ScopeSecretsRead, onSecret(getSecret)),
	withKey("POST /secrets/{secret}", apiv1.ScopeSecretsWrite, onSecret(updateSecret)),
	withKey("DELETE /secrets/{secret}", apiv1.ScopeSecretsWrite, onSecret(removeSecret)),
}

type secretInfo struct {
	SecretID              string            `json:"secretID"`
	Name                  string            `json:"name"`
	CurrentVersion        int               `json:"currentVersion"`
	Metadata              map[string]string `json:"metadata"`
	CreatedAt             time.Time         `json:"createdAt"`
	UpdatedAt             time.Time         `json:"updatedAt"`
	RandomizedPlaceholder bool              `json:"randomizedPlaceholder"`
	Placeholder           string            `json:"placeholder"`
}

func presentSecret(s store.Secret) secretInfo {
	shown := secretInfo{
		SecretID: secretIDPrefix + shownID(secretIDPrefix+s.ID), Name: s.Name, CurrentVersion: s.Version, Metadata: map[string]string{},
		CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt, Placeholder: placeholderOf(s.Name),
	}
	maps.Copy(shown.Metadata, s.Metadata)
	return shown
}

// secretNamed lowers a name, as this door does those that it stores, unless a secret from another door has it as it is.
func secretNamed(c *call, name string) string {
	if lower := strings.ToLower(name); lower != name {
		if _, err := c.Control.Secret(c.ctx, name); err != nil {
			return lower
		}
	}
	return name
}

func onSecret(serve func(*call, store.Secret) error) func(*call) error {
	return func(c *call) (err error) {
		var secret store.Secret
		if id, isID := strings.CutPrefix(c.r.PathValue("secret"), secretIDPrefix); isID {
			secret, err = c.Control.SecretByID(c.ctx, nativeID("", id))
		} else {
			secret, err = c.Control.Secret(c.ctx, secretNamed(c, id))
		}
		if err != nil {
			return err
		}
		return serve(c, secret)
	}
}

type secretUpdate struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

func createSecret(c *call) error {
	var asked struct {
		secretUpdate
		Name       string `json:"name"`
		Randomized bool   `json:"randomizedPlaceholder"`
	}
	err := c.decode(&asked)
	switch asked.Name = strings.ToLower(asked.Name); {
	case err != nil:
		return err
	case asked.Randomized:
		return errs.Field("randomizedPlaceholder", "hutch does not support it: a placeholder means nothing outside a rule")
	case strings.HasPrefix(asked.Name, secretIDPrefix):
		return errs.Field("name", "must not start with %s, as an ID does", secretIDPrefix)
	}
	secret, err := c.Control.SetSecret(c.ctx, asked.Name, asked.Value, control.SecretOptions{Metadata: asked.Metadata, OnlyNew: true})
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, presentSecret(secret))
}

func listSecrets(c *call) error {
	limit, cursor, err := c.pageAsked()
	if err != nil {
		return err
	}
	page, more, err := c.Control.Secrets(c.ctx, cursor, limit)
	if err != nil {
		return err
	}
	return replyPage(c, page, more, func(s store.Secret) string { return s.Name }, presentSecret)
}

func getSecret(c *call, secret store.Secret) error {
	return c.reply(http.StatusOK, presentSecret(secret))
}

func updateSecret(c *call, secret store.Secret) (err error) {
	var asked secretUpdate
	if err := c.decode(&asked); err != nil {
		return err
	} else if secret, err = c.Control.SetSecret(c.ctx, secret.Name, asked.Value, control.SecretOptions{Metadata: asked.Metadata}); err != nil {
		return err
	}
	return getSecret(c, secret)
}

func removeSecret(c *call, secret store.Secret) error {
	_, err := c.Control.RemoveSecret(c.ctx, secret.Name)
	return c.done(err)
}
