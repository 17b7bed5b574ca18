package control

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// streamTokenLifetime is for opening a stream. One that is open goes on.
const streamTokenLifetime = 5 * time.Minute

var errRevoked = errs.New(errs.NotFound, "the session, or its sandbox, was deleted").With("reason", "session_ended")

// createSession records a session with a new token, or gives the one that the key made before a new token.
func (c *Control) createSession(
	ctx context.Context, scope, key, sandbox string, request any, tokenLifetime time.Duration, describe func(store.Sandbox) store.Command,
) (session store.Command, token string, err error) {
	if err := sandboxID.check("sandbox_id", sandbox); err != nil {
		return session, "", err
	}
	token = newToken(streamPrefix)
	id, repeat, err := c.once(ctx, scope, key, []any{sandbox, request}, func(claim *store.Key) (string, error) {
		record, err := c.admitSession(ctx, sandbox)
		if err != nil {
			return "", err
		}
		session = describe(record)
		session.SandboxID, session.State, session.CreatedAt = sandbox, store.CommandPending, store.Now()
		session.TokenHash, session.TokenExpiresAt, session.UpdatedAt = hash(token), session.CreatedAt.Add(tokenLifetime), session.CreatedAt
		return session.ID, c.store.AddCommand(ctx, session, claim)
	})
	if err != nil || !repeat {
		return session, token, err
	}
	return c.renew(ctx, id, tokenLifetime)
}

// admitSession takes a sandbox that runs, or may by the time of the first attach.
func (c *Control) admitSession(ctx context.Context, id string) (store.Sandbox, error) {
	// In this order: a wake that ends in between shows in the record.
	_, pending, err := c.store.NextOperation(ctx, id)
	if err != nil {
		return store.Sandbox{}, err
	}
	sandbox, err := c.store.Sandbox(ctx, id)
	if err == nil && (sandbox.State == store.Deleting || atRest(sandbox) && !wakesFor(sandbox, true) && !pending) {
		err = notRunning(id, sandbox.Condition)
	}
	return sandbox, err
}

func (c *Control) renew(ctx context.Context, id string, lifetime time.Duration) (store.Command, string, error) {
	token := newToken(streamPrefix)
	if err := c.store.SetCommandToken(ctx, id, hash(token), store.Now().Add(lifetime)); err != nil {
		return store.Command{}, "", err
	}
	session, err := c.store.Command(ctx, id)
	if err == nil && session.State == store.CommandRevoked {
		err = errs.New(errs.Conflict, "%s", errRevoked).With("reason", "session_ended")
	}
	return session, token, err
}

// RenewSession returns a new token in place of a session's old one.
func (c *Control) RenewSession(ctx context.Context, sandbox, id string) (session store.Command, token string, err error) {
	if session, err = c.Session(ctx, sandbox, id); err != nil {
		return session, "", err
	} else if session.Traits.Port != 0 {
		return c.renew(ctx, id, defaultPortTokenLifetime)
	}
	return c.renew(ctx, id, streamTokenLifetime)
}

// Session describes one of a sandbox's.
func (c *Control) Session(ctx context.Context, sandbox, id string) (store.Command, error) {
	if err := firstError(sandboxID.check("sandbox_id", sandbox), checkSessionID("session_id", id)); err != nil {
		return store.Command{}, err
	}
	if _, err := c.store.Sandbox(ctx, sandbox); err != nil {
		return store.Command{}, err
	}
	session, err := c.store.Command(ctx, id)
	if err == nil && session.SandboxID != sandbox {
		return store.Command{}, errs.New(errs.NotFound, "the sandbox has no session %s", id).With("resource", "session")
	}
	return session, err
}

// The kinds of session.
const (
	KindProcess  = "process"
	KindTerminal = "terminal"
	KindPort     = "port"
)

var sessionIDs = map[string]idKind{"": "", KindProcess: processID, KindTerminal: terminalID, KindPort: portID}

// Sessions lists a sandbox's by ID: those of one kind, or all.
func (c *Control) Sessions(ctx context.Context, sandbox, kind, afterID string, limit int) (page []store.Command, more bool, err error) {
	prefix, known := sessionIDs[kind]
	if !known {
		return nil, false, errs.Field("kind", "must be process, terminal or port")
	} else if _, err := c.Sandbox(ctx, sandbox); err != nil {
		return nil, false, err
	}
	page, err = c.store.Commands(ctx, sandbox, max(afterID, string(prefix)), limit+1)
	page = slices.DeleteFunc(page, func(s store.Command) bool { return !strings.HasPrefix(s.ID, string(prefix)) })
	return page[:min(limit, len(page))], len(page) > limit, err
}

// RevokeSession ends a session's token and its connections. Its command runs on.
func (c *Control) RevokeSession(ctx context.Context, sandbox, id string) (store.Command, error) {
	if _, err := c.Session(ctx, sandbox, id); err != nil {
		return store.Command{}, err
	}
	if err := c.store.RevokeCommand(ctx, id); err != nil {
		return store.Command{}, err
	}
	c.endHolders(id, nil, errRevoked)
	return c.store.Command(ctx, id)
}

// AuthorizeSession returns the session that the token opens.
func (c *Control) AuthorizeSession(ctx context.Context, id, token string) (store.Command, error) {
	if !strings.HasPrefix(token, streamPrefix) {
		return store.Command{}, errs.New(errs.Unauthorized, "a session needs its own token: send its attach.token as the bearer")
	}
	if err := checkSessionID("session_id", id); err != nil {
		return store.Command{}, err
	}
	session, err := c.store.Command(ctx, id)
	switch {
	case err != nil:
		return store.Command{}, err
	case session.TokenHash != hash(token):
		return store.Command{}, errs.New(errs.Unauthorized, "the token is not this session's, or a newer one has replaced it")
	case session.State == store.CommandRevoked:
		return store.Command{}, errRevoked
	case time.Now().After(session.TokenExpiresAt):
		return store.Command{}, errs.New(errs.Unauthorized, "the token has expired: POST to the session's :attach for a new one").
			With("reason", "token_expired")
	}
	return session, nil
}

// holder is an open connection of a session.
type holder struct{ end context.CancelCauseFunc }

// hold returns a context that ends when the session is revoked, or at release.
func (c *Control) hold(ctx context.Context, id string) (_ context.Context, h *holder, release func()) {
	h = &holder{}
	ctx, h.end = context.WithCancelCause(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holders[id] = append(c.holders[id], h)
	return ctx, h, func() {
		h.end(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.holders[id] = slices.DeleteFunc(c.holders[id], func(other *holder) bool { return other == h }); len(c.holders[id]) == 0 {
			delete(c.holders, id)
		}
	}
}

// endHolders ends a session's connections that are older than one, or all for nil.
func (c *Control) endHolders(id string, newer *holder, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.holders[id] {
		if h == newer {
			return
		}
		h.end(cause)
	}
}
