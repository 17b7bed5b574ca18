package api

import (
	"net/http"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const secretPath = "/secrets/{name}"

var secretRoutes = []route{
	manage(http.MethodGet, "/secrets", "listSecrets", "List secrets, by name.", apiv1.ScopeSecretsRead, paged, http.StatusOK, listSecrets),
	manage(http.MethodPut, secretPath, "setSecret", "Store a secret, or give it a new value.", apiv1.ScopeSecretsWrite, 0, http.StatusOK, setSecret),
	manage(http.MethodGet, secretPath, "getSecret", "Describe a secret. No route returns its value.", apiv1.ScopeSecretsRead, 0, http.StatusOK, getSecret),
	manage(http.MethodDelete, secretPath, "deleteSecret", "Delete a secret that no sandbox uses.", apiv1.ScopeSecretsWrite, 0, http.StatusOK, deleteSecret),
}

func listSecrets(c *call, _ none) (apiv1.Page[apiv1.Secret], error) {
	return list(c,
		func(after string, limit int) ([]store.Secret, bool, error) {
			return c.Control.Secrets(c.ctx, after, limit)
		},
		func(s store.Secret) (string, apiv1.Secret) { return s.Name, presentSecret(s) })
}

func setSecret(c *call, r apiv1.SetSecretRequest) (apiv1.Secret, error) {
	secret, err := c.Control.SetSecret(c.ctx, c.parameters["name"], r.Value, control.SecretOptions{})
	return presentSecret(secret), err
}

func getSecret(c *call, _ none) (apiv1.Secret, error) {
	secret, err := c.Control.Secret(c.ctx, c.parameters["name"])
	return presentSecret(secret), err
}

func deleteSecret(c *call, _ none) (apiv1.Secret, error) {
	secret, err := c.Control.RemoveSecret(c.ctx, c.parameters["name"])
	return presentSecret(secret), err
}

func presentSecret(s store.Secret) apiv1.Secret {
	return apiv1.Secret{ID: s.ID, Name: s.Name, Placeholder: egress.Placeholder(s.Name), CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt}
}
