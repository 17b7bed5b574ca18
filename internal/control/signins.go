package control

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/audit"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// A link can be traded once for a sign-in, which Enter takes in place of the token that asked for the link. So a browser
// never holds that token, and can do no more than it, for no longer.

// The limits of sign-ins. docs/console.md lists them.
const (
	linkLifetime   = 5 * time.Minute
	signInLifetime = 12 * time.Hour
	maxSignIns     = 100 // of one token, with its links

	linkPrefix   = "hutch_link_"
	signInPrefix = "hutch_console_"
)

var (
	errLinkSpent = errs.New(errs.Unauthorized, "the link has expired or has been used: `hutch console` prints a new one")
	errSignedOut = errs.New(errs.Unauthorized, "the sign-in has ended: `hutch console` prints a new link")
)

// consoleUse keeps an on-demand server for a link that is yet to be opened, and for a page that is open.
type consoleUse struct{ last atomic.Pointer[time.Time] }

func (u *consoleUse) touch() { u.last.Store(new(time.Now())) }

func (u *consoleUse) recent() bool {
	last := u.last.Load()
	return last != nil && time.Since(*last) < linkLifetime
}

// ConsoleLink returns the secret of a new link.
func (c *Control) ConsoleLink(ctx context.Context) (link string, expiresAt time.Time, err error) {
	who, err := permit(ctx, apiv1.ScopeSelf)
	if err != nil {
		return "", expiresAt, err
	} else if who.signIn.Hash != "" {
		return "", expiresAt, errs.New(errs.Forbidden, "a sign-in cannot make another, or it would never end")
	}
	link, expiresAt = newToken(linkPrefix), who.expiryAfter(linkLifetime)
	record := store.SignIn{Hash: hash(link), ProjectID: who.project.ID, TokenID: who.token.ID, SecretHash: who.visit.secretHash, ExpiresAt: expiresAt}
	if err := c.store.AddSignIn(ctx, record, maxSignIns); err != nil {
		return "", expiresAt, err
	}
	c.console.touch()
	c.record(ctx, "", "console.link", nil, nil)
	return link, expiresAt, nil
}

// SignIn is what a link was traded for.
type SignIn struct {
	Secret string
	// ProjectID is the one that the link was asked for in.
	ProjectID string
	ExpiresAt time.Time
}

// SignIn spends a link.
func (c *Control) SignIn(ctx context.Context, link string) (_ SignIn, err error) {
	who := &caller{}
	defer func() { c.recordRefusal(ctx, who.token.ProjectID, who.token.ID, err) }()
	record, err := c.findSignIn(ctx, hash(link))
	if errors.Is(err, errSignedOut) || !strings.HasPrefix(link, linkPrefix) {
		err = errLinkSpent
	} else if err == nil {
		who, err = c.identifySecret(ctx, record.SecretHash)
	}
	if err != nil {
		return SignIn{}, c.limitGuesses(ctx, err)
	}
	secret := newToken(signInPrefix)
	record.Hash, record.ExpiresAt = hash(secret), who.expiryAfter(signInLifetime)
	if err := c.store.ReplaceSignIn(ctx, hash(link), record); errors.Is(err, errs.NotFound) {
		return SignIn{}, errLinkSpent
	} else if err != nil {
		return SignIn{}, err
	}
	by := authorOf(ctx)
	by.Actor = cmp.Or(who.token.ID, audit.Admin)
	c.options.Audit.Add(c.compose(record.ProjectID, "", by, "console.sign_in", nil, nil))
	return SignIn{secret, record.ProjectID, record.ExpiresAt}, nil
}

// SignOut ends the caller's sign-in, and all that it has open.
func (c *Control) SignOut(ctx context.Context) error {
	who, err := permit(ctx, apiv1.ScopeSelf)
	if err != nil {
		return err
	} else if who.signIn.Hash == "" {
		return errs.New(errs.Forbidden, "only a sign-in can be signed out")
	}
	if err := c.store.RemoveSignIn(ctx, who.signIn.Hash); err != nil {
		return err
	}
	c.record(ctx, "", "console.sign_out", nil, nil)
	c.reviewVisits(func(v *visit) bool { return v.signIn == who.signIn.Hash && v != who.visit })
	return nil
}

func (c *Control) findSignIn(ctx context.Context, secretHash string) (store.SignIn, error) {
	record, err := c.store.SignIn(ctx, secretHash)
	if errors.Is(err, errs.NotFound) || err == nil && !time.Now().Before(record.ExpiresAt) {
		return store.SignIn{}, errSignedOut
	}
	return record, err
}

// identifySignIn is identify, for one.
func (c *Control) identifySignIn(ctx context.Context, secret string) (*caller, error) {
	record, err := c.findSignIn(ctx, hash(secret))
	if err != nil {
		return &caller{}, err
	}
	who, err := c.identifySecret(ctx, record.SecretHash)
	if who.signIn = record; err == nil {
		c.console.touch()
	}
	return who, err
}
