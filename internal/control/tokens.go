package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	managementPrefix = "hutch_"
	streamPrefix     = "dpt_"
	tokenBytes       = 32
)

// The limits of tokens. docs/access.md lists them.
const (
	defaultTokenLifetime = 30 * 24 * time.Hour
	maxOverlap           = 7 * 24 * time.Hour
	maxTokens            = 10_000 // that are active, in a project
	maxGenerations       = 8
)

// NewToken returns a random management token.
func NewToken() string { return newToken(managementPrefix) }

func newToken(prefix string) string {
	secret := make([]byte, tokenBytes)
	_, _ = rand.Read(secret) // never fails
	return prefix + hex.EncodeToString(secret)
}

// hash needs no salt or stretching for tokens, which are random. Comparing hashes also tells a stopwatch nothing.
func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// SetAdminToken makes token the administrator's, in place of any earlier one.
func (c *Control) SetAdminToken(ctx context.Context, token string) error {
	return c.store.SetAdminToken(ctx, hash(token))
}

// TokenRequest asks for a token. Only the scopes are required.
type TokenRequest struct {
	Name     string
	Grant    store.Grant
	Lifetime time.Duration
}

// MintToken makes a token that derives from the caller's, and returns its secret, which is not kept.
func (c *Control) MintToken(ctx context.Context, r TokenRequest) (token store.Token, secret string, err error) {
	who, err := permit(ctx, apiv1.ScopeTokens)
	if err := firstError(err, checkText("name", r.Name, maxNameBytes), checkGrant(r.Grant), checkDuration("expires_in", r.Lifetime)); err != nil {
		return token, "", err
	}
	parent := who.token.Grant
	if who.admin {
		parent.Scopes = apiv1.Scope("").Values()
	} else if len(who.token.Ancestors())+1 >= maxGenerations {
		return token, "", errs.New(errs.OverQuota, "tokens derive from one another at most %d deep: mint it with an earlier one", maxGenerations)
	}
	secret = NewToken()
	token = store.Token{
		ID: tokenID.new(), ProjectID: who.project.ID, Name: r.Name, Hash: hash(secret),
		CreatedAt: store.Now(), ExpiresAt: who.expiryAfter(cmp.Or(r.Lifetime, defaultTokenLifetime)),
	}
	token.Lineage = who.token.Lineage + token.ID + "/"
	if token.Grant, err = narrow(parent, r.Grant); err == nil && r.Grant.SandboxID != "" {
		var sandbox store.Sandbox
		// A token that could not use its one sandbox is a mistake, and best found now.
		if sandbox, err = c.visible(ctx, who, r.Grant.SandboxID); err == nil {
			err = checkFit(token.Grant, sandbox.Settings)
		}
	}
	if err == nil {
		err = c.store.AddToken(ctx, token, maxTokens)
	}
	if errors.Is(err, store.ErrTooManyTokens) {
		err = errs.New(errs.OverQuota, "the project has %d active tokens, which is the limit: revoke some", maxTokens)
	}
	if err != nil {
		return store.Token{}, "", err
	}
	c.record(ctx, token.Grant.SandboxID, "token.create", nil,
		details{"token": token.ID, "name": token.Name, "grant": inJSON(token.Grant), "expires_at": token.ExpiresAt.Format(time.RFC3339)})
	return token, secret, nil
}

// Tokens lists the caller's own and those that derive from it, oldest first. For the admin token that is all of a project's.
func (c *Control) Tokens(ctx context.Context, afterID string, limit int) (page []store.Token, more bool, err error) {
	who, err := permit(ctx, apiv1.ScopeTokens)
	if err == nil {
		page, err = c.store.Tokens(ctx, who.project.ID, who.token.Lineage, afterID, limit+1)
	}
	return firstOf(page, limit, err)
}

// Token describes one of those that Tokens lists.
func (c *Control) Token(ctx context.Context, id string) (store.Token, error) {
	_, token, err := c.permitOnToken(ctx, id)
	return token, err
}

func (c *Control) permitOnToken(ctx context.Context, id string) (*caller, store.Token, error) {
	who, err := permit(ctx, apiv1.ScopeTokens)
	if err != nil {
		return nil, store.Token{}, err
	} else if tokenID.check("token_id", id) != nil {
		// It is not repeated, since it may be the secret.
		return nil, store.Token{}, errs.Field("token_id", "must be a token's ID, which is %s and a UUID", tokenID)
	}
	token, err := c.store.Token(ctx, id)
	if err == nil && (token.ProjectID != who.project.ID || !strings.HasPrefix(token.Lineage, who.token.Lineage)) {
		return nil, store.Token{}, hidden("token", id)
	}
	return who, token, err
}

// RotateToken gives a token a new secret. The old one works for as long as the overlap, and any before it no more.
func (c *Control) RotateToken(ctx context.Context, id string, overlap time.Duration) (token store.Token, secret string, err error) {
	who, token, err := c.permitOnToken(ctx, id)
	err = firstError(err, checkOverlap(overlap))
	switch _, ended := validUntil(token, ""); {
	case err != nil:
		return token, "", err
	case ended != nil:
		return token, "", errs.New(errs.Conflict, "%v: mint another", ended)
	case id == who.token.ID && who.visit.secretHash != token.Hash:
		// Or whoever has the old secret could take the token over.
		return token, "", errs.New(errs.Forbidden, "only the new secret can rotate the token again").With("reason", apiv1.ReasonTokenRotated)
	}
	secret = NewToken()
	if rotated, err := c.store.RotateToken(ctx, token, hash(secret), store.Now().Add(overlap)); err != nil {
		return token, "", err
	} else if !rotated {
		return token, "", errs.New(errs.Conflict, "another request has just rotated the token")
	}
	c.record(ctx, "", "token.rotate", nil, details{"token": id, "overlap": overlap.String()})
	c.reviewVisits(func(v *visit) bool { return v.tokenID == id })
	token, err = c.store.Token(committed(ctx), id)
	return token, secret, err
}

func checkOverlap(overlap time.Duration) error {
	if overlap < 0 || overlap > maxOverlap {
		return errs.Field("overlap", "must be 7 days at most")
	}
	return nil
}

// RevokeToken ends a token and those that derive from it, with their sessions' tokens and all that they have open.
func (c *Control) RevokeToken(ctx context.Context, id string) (store.Token, error) {
	_, token, err := c.permitOnToken(ctx, id)
	if err == nil {
		err = c.store.RevokeToken(ctx, token)
	}
	if err != nil {
		return store.Token{}, err
	}
	c.record(ctx, "", "token.revoke", nil, details{"token": id})
	c.reviewVisits(func(v *visit) bool { return v.project == token.ProjectID })
	return c.store.Token(committed(ctx), id)
}

// Identity returns the caller's project, and its token unless that is the admin token.
func (c *Control) Identity(ctx context.Context) (Project, *store.Token, error) {
	who, err := permit(ctx, apiv1.ScopeSelf)
	if err != nil {
		return Project{}, nil, err
	}
	project, err := c.describeProject(ctx, who.project)
	if who.admin {
		return project, nil, err
	}
	return project, &who.token, err
}
