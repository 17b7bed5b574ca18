package api

import (
	"net/http"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/egress"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const tokenPath = "/tokens/{token_id}"

var tokenRoutes = []route{
	manage(http.MethodGet, "/identity", "getIdentity", "Describe the caller's token and project.",
		apiv1.ScopeSelf, 0, http.StatusOK, getIdentity),
	manage(http.MethodPost, "/tokens", "createToken", "Mint a token that is no wider than the caller's.",
		apiv1.ScopeTokens, strict, http.StatusCreated, createToken),
	manage(http.MethodGet, "/tokens", "listTokens", "List the caller's token and those that derive from it, oldest first.",
		apiv1.ScopeTokens, paged, http.StatusOK, listTokens),
	manage(http.MethodGet, tokenPath, "getToken", "Describe a token. No route returns its secret again.",
		apiv1.ScopeTokens, 0, http.StatusOK, getToken),
	manage(http.MethodPost, tokenPath+":rotate", "rotateToken", "Give a token a new secret.",
		apiv1.ScopeTokens, strict, http.StatusOK, rotateToken),
	manage(http.MethodDelete, tokenPath, "revokeToken", "End a token, those that derive from it, and all that they have open.",
		apiv1.ScopeTokens, 0, http.StatusOK, revokeToken),
}

func getIdentity(c *call, _ none) (apiv1.Identity, error) {
	project, token, err := c.Control.Identity(c.ctx)
	identity := apiv1.Identity{Project: presentProject(project)}
	if token != nil {
		identity.Token = new(presentToken(*token, ""))
	}
	return identity, err
}

func createToken(c *call, r apiv1.CreateTokenRequest) (apiv1.Token, error) {
	b := r.Bounds
	ceiling, err := egress.ParseCeiling(b.Egress, "bounds.egress")
	if err != nil {
		return apiv1.Token{}, err
	}
	grant := store.Grant{
		Scopes: r.Scopes, Templates: b.Templates, Secrets: b.Secrets, Volumes: b.Volumes, SandboxID: b.SandboxID,
		Size: runtime.Size{VCPU: b.VCPU, MemoryMiB: b.MemoryMiB, DiskMiB: b.DiskMiB}, Egress: ceiling,
	}
	token, secret, err := c.Control.MintToken(c.ctx, control.TokenRequest{Name: r.Name, Grant: grant, Lifetime: time.Duration(r.ExpiresIn)})
	return presentToken(token, secret), err
}

func listTokens(c *call, _ none) (apiv1.Page[apiv1.Token], error) {
	return list(c,
		func(after string, limit int) ([]store.Token, bool, error) {
			return c.Control.Tokens(c.ctx, after, limit)
		},
		func(t store.Token) (string, apiv1.Token) { return t.ID, presentToken(t, "") })
}

func getToken(c *call, _ none) (apiv1.Token, error) {
	token, err := c.Control.Token(c.ctx, c.parameters["token_id"])
	return presentToken(token, ""), err
}

func rotateToken(c *call, r apiv1.RotateTokenRequest) (apiv1.Token, error) {
	token, secret, err := c.Control.RotateToken(c.ctx, c.parameters["token_id"], time.Duration(r.Overlap))
	return presentToken(token, secret), err
}

func revokeToken(c *call, _ none) (apiv1.Token, error) {
	token, err := c.Control.RevokeToken(c.ctx, c.parameters["token_id"])
	return presentToken(token, ""), err
}

func presentToken(t store.Token, secret string) apiv1.Token {
	g := t.Grant
	shown := apiv1.Token{
		ID: t.ID, Name: orNull(t.Name), State: "active", Scopes: g.Scopes, Secret: secret,
		Bounds: apiv1.Bounds{
			Templates: g.Templates, Secrets: g.Secrets, Volumes: g.Volumes, SandboxID: g.SandboxID,
			VCPU: g.Size.VCPU, MemoryMiB: g.Size.MemoryMiB, DiskMiB: g.Size.DiskMiB,
			Egress: g.Egress.Present(),
		},
		CreatedAt: t.CreatedAt, ExpiresAt: t.ExpiresAt, OverlapEndsAt: orNull(t.OverlapEndsAt), RevokedAt: orNull(t.RevokedAt),
	}
	if ancestors := t.Ancestors(); len(ancestors) > 0 {
		shown.ParentID = &ancestors[len(ancestors)-1]
	}
	if shown.RevokedAt != nil {
		shown.State = "revoked"
	} else if time.Now().After(t.ExpiresAt) {
		shown.State = "expired"
	}
	return shown
}
