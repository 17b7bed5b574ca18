package control

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// visit is a request, a stream or a connection that is under way, and that must end when its right to go on does.
type visit struct {
	project string
	tokenID string // empty for the admin token
	// secretHash is of the secret that was shown. A session's visit has none.
	secretHash string
	// signIn is the hash of the console's sign-in that stands for that secret, if one does.
	signIn string
	// sandbox is the one that it uses, if any. Once the visit is in the set, writing it takes both the set's lock and mu.
	sandbox string

	ctx context.Context
	end context.CancelCauseFunc

	// mu is held through a review, so that the last one sets the timer.
	mu    sync.Mutex
	timer *time.Timer
}

// visitSet's zero value is ready. Lock order: visit.mu, then visitSet.mu.
type visitSet struct {
	mu   sync.Mutex
	open map[*visit]bool
}

func sessionVisit(session store.Command) *visit {
	return &visit{project: session.ProjectID, tokenID: session.IssuerID, sandbox: session.SandboxID}
}

func (c *Control) visitSession(ctx context.Context, session store.Command) (_ context.Context, leave func(), err error) {
	return c.beginVisit(ctx, sessionVisit(session))
}

// beginVisit reads the token once the visit can be found, so that no revocation falls in between.
func (c *Control) beginVisit(ctx context.Context, v *visit) (_ context.Context, leave func(), err error) {
	v.ctx, v.end = context.WithCancelCause(context.WithValue(ctx, visitKey{}, v))
	c.visits.mu.Lock()
	if c.visits.open == nil {
		c.visits.open = map[*visit]bool{}
	}
	c.visits.open[v] = true
	c.visits.mu.Unlock()
	leave = func() {
		v.end(nil)
		v.mu.Lock()
		defer v.mu.Unlock()
		v.disarm()
		c.visits.mu.Lock()
		defer c.visits.mu.Unlock()
		delete(c.visits.open, v)
	}
	if err := c.review(v); err != nil {
		leave()
		return nil, nil, err
	}
	return v.ctx, leave, nil
}

// visiting comes before the sandbox is read, so that no change of its policy falls in between.
func (c *Control) visiting(v *visit, sandbox string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	c.visits.mu.Lock()
	defer c.visits.mu.Unlock()
	v.sandbox = sandbox
}

func (c *Control) findVisits(matches func(*visit) bool) (found []*visit) {
	c.visits.mu.Lock()
	defer c.visits.mu.Unlock()
	for v := range c.visits.open {
		if matches(v) {
			found = append(found, v)
		}
	}
	return found
}

// reviewVisits is called once a token or a sandbox has changed in the store.
func (c *Control) reviewVisits(matches func(*visit) bool) {
	for _, v := range c.findVisits(matches) {
		_ = c.review(v) // the visit's own calls report it
	}
}

// review ends a visit that may not go on, also if it cannot tell, and otherwise sees to the next review.
func (c *Control) review(v *visit) error {
	if v.tokenID == "" && v.signIn == "" {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.disarm()
	until, err := c.standing(v.ctx, v)
	if err != nil {
		v.end(err)
		return err
	}
	v.timer = time.AfterFunc(min(time.Until(until), maxSleep), func() { _ = c.review(v) })
	return nil
}

func (v *visit) disarm() {
	if v.timer != nil {
		v.timer.Stop()
	}
}

// standing says until when a visit may go on, or why it may not.
func (c *Control) standing(ctx context.Context, v *visit) (until time.Time, err error) {
	if until, err = c.standingOfToken(ctx, v); err != nil || v.signIn == "" {
		return until, err
	}
	signIn, err := c.findSignIn(ctx, v.signIn)
	return earlier(signIn.ExpiresAt, cmp.Or(until, signIn.ExpiresAt)), err
}

func (c *Control) standingOfToken(ctx context.Context, v *visit) (until time.Time, err error) {
	if v.tokenID == "" {
		return until, nil
	}
	token, err := c.store.Token(ctx, v.tokenID)
	if errors.Is(err, errs.NotFound) {
		token.RevokedAt = store.Now() // with its project, or over a day ago
	} else if err != nil {
		return until, err
	}
	if until, err = validUntil(token, v.secretHash); err != nil || v.sandbox == "" {
		return until, err
	}
	sandbox, err := c.store.Sandbox(ctx, v.sandbox)
	if errors.Is(err, errs.NotFound) || err == nil && sandbox.ProjectID != v.project {
		return until, nil // the visit's own calls find that out
	} else if err != nil {
		return until, err
	}
	return until, checkFit(token.Grant, sandbox.Settings)
}
