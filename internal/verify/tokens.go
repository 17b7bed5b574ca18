package verify

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

// shortLife is of a token or an overlap whose end is awaited. lateness is how long after that it may still work.
const (
	shortLife = 2 * time.Second
	lateness  = 3 * time.Second
)

func (t *trial) mint(through *client.Client, life time.Duration, scopes ...apiv1.Scope) apiv1.Token {
	token, err := through.CreateToken(t.lingering(), apiv1.CreateTokenRequest{Name: "hutch verify", Scopes: scopes, ExpiresIn: apiv1.Duration(life)})
	t.check(err)
	t.undo = append(t.undo, func(ctx context.Context) { _ = through.RevokeToken(ctx, token.ID) }) // it expires anyway
	return token
}

func (t *trial) works(secret string) bool {
	_, err := t.API.As(secret).Identity(t.ctx)
	if refusal(err).Code != apiv1.CodeUnauthorized {
		t.check(err)
	}
	return err == nil
}

// attach returns the way into a command that has not started.
func (s sandbox) attach() (id string, attach apiv1.Attach) {
	command, err := s.API.CreateCommand(s.ctx, s.ID, asRoot("true"))
	s.check(err)
	return command.ID, command.Attach()
}

func (t *trial) expectRefused(what, address, token string) {
	status, _ := t.get(t.HTTP, address, token, nil)
	t.expect(status/100 == 4, "%s got %d", what, status)
}

func separateTokens(t *trial) {
	s := t.create(nil)
	_, own := s.attach()
	_, other := s.attach()
	t.expectRefused("a request with no token", "/v1/sandboxes", "")
	t.expectRefused("a stream's token at the API", "/v1/sandboxes", own.Token)
	t.expectRefused("the API's token at a stream", *own.EventsURL, t.Token)
	t.expectRefused("another command's token at a stream", *own.EventsURL, other.Token)
	status, _ := t.get(t.HTTP, *own.EventsURL, own.Token, nil)
	t.expect(status == http.StatusOK, "a stream's own token got %d", status)

	reader := t.API.As(t.mint(t.API, checkTimeout, apiv1.ScopeRead, apiv1.ScopeTokens).Secret)
	_, err := reader.CreateCommand(t.ctx, s.ID, asRoot("true"))
	t.expect(refusal(err).Code == apiv1.CodeForbidden, "a command by a token that may only read got %v", err)
	_, err = reader.CreateToken(t.ctx, apiv1.CreateTokenRequest{Scopes: []apiv1.Scope{apiv1.ScopeExec}, ExpiresIn: apiv1.Duration(shortLife)})
	t.expect(refusal(err).Code == apiv1.CodeForbidden, "minting a wider token got %v", err)

	project, err := t.API.CreateProject(t.lingering(), apiv1.CreateProjectRequest{Name: canary()})
	t.check(err)
	t.undo = append(t.undo, func(ctx context.Context) { _ = t.API.DeleteProject(ctx, project.ID) }) // it holds nothing
	_, err = t.API.As(t.mint(t.API.In(project.ID), checkTimeout, apiv1.ScopeRead).Secret).Sandbox(t.ctx, s.ID)
	t.expect(refusal(err).Code == apiv1.CodeNotFound, "another project's token got %v for a sandbox", err)
}

func tokenExpiry(t *trial) {
	token := t.mint(t.API, shortLife, apiv1.ScopeRead)
	t.expect(t.within(shortLife+lateness, func() bool { return !t.works(token.Secret) }), "a token works after its expiry")
	_, err := t.API.As(token.Secret).Identity(t.ctx)
	t.expect(strings.Contains(fmt.Sprint(refusal(err).Details), apiv1.ReasonTokenExpired), "a token is refused, but not for its expiry: %v", err)
}

func tokenRotation(t *trial) {
	rotate := func(old apiv1.Token, overlap time.Duration) apiv1.Token {
		rotated, err := t.API.RotateToken(t.ctx, old.ID, apiv1.RotateTokenRequest{Overlap: apiv1.Duration(overlap)})
		t.check(err)
		t.expect(t.works(rotated.Secret), "a new secret does not work")
		return rotated
	}
	first := t.mint(t.API, checkTimeout, apiv1.ScopeRead, apiv1.ScopeTokens)
	second := rotate(first, checkTimeout/2)
	t.expect(t.works(first.Secret), "an old secret does not work within its overlap")
	third := rotate(second, shortLife)
	t.expect(t.within(shortLife+lateness, func() bool { return !t.works(second.Secret) }), "an old secret works after its overlap")
	child := t.mint(t.API.As(third.Secret), checkTimeout/2, apiv1.ScopeRead)
	t.check(t.API.RevokeToken(t.ctx, first.ID))
	t.expect(!t.works(third.Secret) && !t.works(child.Secret), "a revoked token, or one that it minted, still works")
}
