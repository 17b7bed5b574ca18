package control

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// Origin is what a front door knows of a request, besides its token.
type Origin struct {
	// Call is the front door's name for what is asked.
	Call      string
	RequestID string
	// SandboxID is the one that the request names, if any. It need not be valid.
	SandboxID string
	// Address is not valid for the local socket.
	Address netip.Addr
	// Traceparent is the request's span, if any.
	Traceparent string
	// Identified, if set, is told whose the request is, once that is known.
	Identified func(Subject)
}

type (
	originKey struct{}
	callerKey struct{}
	visitKey  struct{}
)

// WithOrigin returns a context for Enter or AuthorizeSession.
func WithOrigin(ctx context.Context, origin Origin) context.Context {
	return context.WithValue(ctx, originKey{}, origin)
}

func originOf(ctx context.Context) Origin {
	origin, _ := ctx.Value(originKey{}).(Origin)
	return origin
}

// caller is who makes a request, as of its start.
type caller struct {
	project store.Project
	admin   bool
	// token is the zero value for the admin token, and so has no bounds.
	token store.Token
	// signIn is the zero value unless the call comes from the console.
	signIn store.SignIn
	visit  *visit
}

var errUnknownToken = errs.New(errs.Unauthorized, "the token is not known: the first one is in admin-token, in the server's data folder")

// Enter accepts a management token, and returns the context for a request's calls. That ends when the token does. project is
// a name or an ID, or "" for the token's own. Unless Enter fails, leave must be called with the request's outcome.
func (c *Control) Enter(ctx context.Context, token, project string) (_ context.Context, leave func(error), err error) {
	who, err := c.identify(ctx, token)
	conclude := func(outcome error) {
		c.recordRefusal(ctx, cmp.Or(who.project.ID, who.token.ProjectID), who.token.ID, outcome)
	}
	defer func() { conclude(err) }()
	if err != nil {
		return nil, nil, c.limitGuesses(ctx, err)
	}
	if who.project, err = c.projectFor(ctx, who, project); err == nil && ctx.Value(attendedKey{}) == nil {
		if err = c.attend(ctx, who.project.ID); err != nil {
			return nil, nil, err
		}
	}
	if err = firstError(c.limitRate(who), err); err != nil {
		return nil, nil, err
	}
	who.visit = &visit{project: who.project.ID, tokenID: who.token.ID, secretHash: cmp.Or(who.signIn.SecretHash, hash(token)), signIn: who.signIn.Hash}
	visiting, end, err := c.beginVisit(ctx, who.visit)
	if err != nil {
		return nil, nil, err
	}
	return context.WithValue(visiting, callerKey{}, who), func(outcome error) { conclude(outcome); end() }, nil
}

// identify returns as much of the caller as it has found out, also with an error.
func (c *Control) identify(ctx context.Context, token string) (*caller, error) {
	switch {
	case token == "":
		return &caller{}, errs.New(errs.Unauthorized, "this needs a token: send `Authorization: Bearer TOKEN`")
	case strings.HasPrefix(token, streamPrefix):
		return &caller{}, errs.New(errs.Unauthorized, "that token is a stream's: this needs a management token")
	case strings.HasPrefix(token, signInPrefix):
		return c.identifySignIn(ctx, token)
	default:
		return c.identifySecret(ctx, hash(token))
	}
}

func (c *Control) identifySecret(ctx context.Context, secretHash string) (*caller, error) {
	if admin, err := c.store.IsAdminToken(ctx, secretHash); err != nil || admin {
		return &caller{admin: admin}, err
	}
	record, err := c.store.TokenByHash(ctx, secretHash)
	if errors.Is(err, errs.NotFound) {
		return &caller{}, errUnknownToken
	} else if err != nil {
		return &caller{}, err
	}
	_, err = validUntil(record, secretHash)
	return &caller{token: record}, err
}

// projectFor returns a token's own project also with a refusal, which counts against that one's rate.
func (c *Control) projectFor(ctx context.Context, who *caller, asked string) (store.Project, error) {
	var malformed error
	if asked != "" {
		malformed = checkProjectReference(apiv1.HeaderProject, asked)
	}
	if who.admin && malformed != nil {
		return store.Project{}, malformed
	} else if who.admin {
		return c.store.Project(ctx, cmp.Or(asked, store.DefaultProject))
	}
	own, err := c.store.Project(ctx, who.token.ProjectID)
	if err == nil && asked != "" && asked != own.Name && asked != own.ID {
		err = firstError(malformed, hidden("project", asked))
	}
	return own, err
}

// validUntil says when a token will end, or why it has. Without a secret's hash, rotations do not count.
func validUntil(token store.Token, secretHash string) (time.Time, error) {
	ended := func(reason, message string) (time.Time, error) {
		return time.Time{}, errs.New(errs.Unauthorized, "%s", message).With("reason", reason)
	}
	switch now := time.Now(); {
	case !token.RevokedAt.IsZero():
		return ended(apiv1.ReasonTokenRevoked, "the token was revoked")
	case !now.Before(token.ExpiresAt):
		return ended(apiv1.ReasonTokenExpired, "the token has expired")
	case secretHash == "" || secretHash == token.Hash:
		return token.ExpiresAt, nil
	case secretHash == token.OldHash && now.Before(token.OverlapEndsAt):
		return earlier(token.OverlapEndsAt, token.ExpiresAt), nil
	default:
		return ended(apiv1.ReasonTokenRotated, "the token was rotated: use its new secret")
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// expiryAfter is when something that the caller makes ends, which is never after its own token.
func (who *caller) expiryAfter(lifetime time.Duration) time.Time {
	expiry := store.Now().Add(lifetime)
	return earlier(expiry, cmp.Or(who.token.ExpiresAt, expiry))
}

// keyScope keeps one project's idempotency keys from another's.
func (who *caller) keyScope(call string) string { return ownerOf(who.project.ID) + call }

// ownerOf is a project's ID within a stored name. The default project's names are older than projects.
func ownerOf(project string) string {
	if project == store.DefaultProject {
		return ""
	}
	return project
}

// AuthorizeSession returns the session that the token opens.
func (c *Control) AuthorizeSession(ctx context.Context, id, token string) (store.Command, error) {
	session, err := c.identifySession(ctx, id, token)
	if err = c.limitGuesses(ctx, err); err == nil {
		err = c.attend(ctx, session.ProjectID)
	}
	if err == nil {
		err = c.rates.take(session.ID, c.requestsPerSecond())
	}
	if c.recordRefusal(ctx, session.ProjectID, session.IssuerID, err); err != nil {
		return store.Command{}, err
	}
	return session, nil
}

// identifySession goes by the token, so that the answer says nothing of whether another project has the session. It
// returns the token's own session, if there is one, also with an error.
func (c *Control) identifySession(ctx context.Context, id, token string) (store.Command, error) {
	if !strings.HasPrefix(token, streamPrefix) {
		return store.Command{}, errs.New(errs.Unauthorized, "a session needs its own token: send its attach.token as the bearer")
	}
	if err := checkSessionID("session_id", id); err != nil {
		return store.Command{}, err
	}
	wrong := errs.New(errs.Unauthorized, "the token is not this session's, or a newer one has replaced it")
	session, err := c.store.CommandByToken(ctx, hash(token))
	switch {
	case errors.Is(err, errs.NotFound):
		return session, wrong
	case err != nil:
		return session, err
	case session.ID != id:
		if named, err := c.store.Command(ctx, id); err != nil {
			return session, err
		} else if named.ProjectID != session.ProjectID {
			return session, hidden("session", id)
		}
		return session, wrong
	case session.State == store.CommandRevoked:
		return session, errRevoked
	}
	_, err = c.standing(ctx, sessionVisit(session))
	if err == nil && time.Now().After(session.TokenExpiresAt) {
		err = errs.New(errs.Unauthorized, "the token has expired: POST to the session's :attach for a new one").With("reason", apiv1.ReasonTokenExpired)
	}
	return session, err
}
