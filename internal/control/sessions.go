package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// streamTokenLifetime is for opening a stream. One that is open goes on.
const streamTokenLifetime = 5 * time.Minute

var errRevoked = errs.New(errs.NotFound, "the session, or its sandbox, was deleted").With("reason", "session_ended")

// createSession records a session with a new token, or gives the one that the key made before a new token.
func (c *Control) createSession(
	ctx context.Context, who *caller, scope, key, sandbox string, request any, tokenLifetime time.Duration,
	describe func(store.Sandbox) (store.Command, error),
) (session store.Command, token string, err error) {
	if err := who.mayName(sandbox); err != nil {
		return session, "", err
	}
	token = newToken(streamPrefix)
	id, repeat, err := c.once(ctx, who.keyScope(scope), key, []any{sandbox, request}, func(claim *store.Key) (string, error) {
		record, err := c.admitSession(ctx, who, sandbox)
		if err != nil {
			return "", err
		}
		if session, err = describe(record); err != nil {
			return "", err
		}
		session.SandboxID, session.State = sandbox, cmp.Or(session.State, store.CommandPending)
		session.CreatedAt = cmp.Or(session.Progress.StartedAt, store.Now())
		session.TokenHash, session.TokenExpiresAt, session.UpdatedAt = hash(token), who.expiryAfter(tokenLifetime), session.CreatedAt
		session.ProjectID, session.IssuerID = record.ProjectID, who.token.ID
		return session.ID, c.store.AddCommand(ctx, session, claim)
	})
	if err != nil || !repeat {
		return session, token, err
	}
	if _, err := c.usable(ctx, who, sandbox); err != nil && !errors.Is(err, errs.NotFound) {
		return session, "", err
	}
	return c.renew(ctx, who, id, tokenLifetime)
}

// admitSession takes a sandbox that runs, or may by the time of the first attach.
func (c *Control) admitSession(ctx context.Context, who *caller, id string) (store.Sandbox, error) {
	// In this order: a wake that ends in between shows in the record.
	_, pending, err := c.store.NextOperation(ctx, id)
	if err != nil {
		return store.Sandbox{}, err
	}
	sandbox, err := c.usable(ctx, who, id)
	if err == nil && (sandbox.State == store.Deleting || atRest(sandbox) && !wakesFor(sandbox, true) && !pending) {
		err = notRunning(id, sandbox.Condition)
	}
	return sandbox, err
}

func (c *Control) renew(ctx context.Context, who *caller, id string, lifetime time.Duration) (store.Command, string, error) {
	token := newToken(streamPrefix)
	if err := c.store.SetCommandToken(ctx, id, who.token.ID, hash(token), who.expiryAfter(lifetime)); err != nil {
		return store.Command{}, "", err
	}
	session, err := c.store.Command(ctx, id)
	if err == nil && session.State == store.CommandRevoked {
		err = errs.New(errs.Conflict, "%s", errRevoked).With("reason", "session_ended")
	}
	c.record(ctx, session.SandboxID, "session.renew", err, details{"session": id})
	return session, token, err
}

// RenewSession returns a new token in place of a session's old one.
func (c *Control) RenewSession(ctx context.Context, sandbox, id string) (session store.Command, token string, err error) {
	who, session, err := c.permitOnSession(ctx, sandbox, id)
	if err != nil {
		return session, "", err
	} else if session.Traits.Port != 0 {
		return c.renew(ctx, who, id, defaultPortTokenLifetime)
	}
	return c.renew(ctx, who, id, streamTokenLifetime)
}

// Session describes one of a sandbox's.
func (c *Control) Session(ctx context.Context, sandbox, id string) (store.Command, error) {
	_, session, err := c.permitOnSession(ctx, sandbox, id)
	return session, err
}

func (c *Control) permitOnSession(ctx context.Context, sandbox, id string) (*caller, store.Command, error) {
	who, _, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox)
	if err := firstError(err, checkSessionID("session_id", id)); err != nil {
		return nil, store.Command{}, err
	}
	session, err := c.store.Command(ctx, id)
	if err == nil && session.SandboxID != sandbox {
		return nil, store.Command{}, hidden("session", id)
	}
	return who, session, err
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
	if _, _, err := c.permitOn(ctx, apiv1.ScopeExec, sandbox); err != nil {
		return nil, false, err
	} else if !known {
		return nil, false, errs.Field("kind", "must be process, terminal or port")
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
	c.record(ctx, sandbox, "session.revoke", nil, details{"session": id})
	return c.store.Command(ctx, id)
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
