package control

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestALinkSignsInOnce(t *testing.T) {
	c, admin := withoutNode(t)
	link, _, err := c.ConsoleLink(admin)
	check(t, err)
	var tries sync.WaitGroup
	var succeeded atomic.Int32
	for range 8 {
		tries.Go(func() {
			if _, err := c.SignIn(t.Context(), link); err == nil {
				succeeded.Add(1)
			}
		})
	}
	if tries.Wait(); succeeded.Load() != 1 {
		t.Errorf("%d browsers were signed in", succeeded.Load())
	}
}

func TestLinksAndSignInsEnd(t *testing.T) {
	c, admin := withoutNode(t)
	newLink := func() string {
		link, _, err := c.ConsoleLink(admin)
		check(t, err)
		return link
	}
	newSignIn := func() string {
		signIn, err := c.SignIn(t.Context(), newLink())
		check(t, err)
		return signIn.Secret
	}
	endIn := func(secret string, left time.Duration) string {
		check(t, c.store.ReplaceSignIn(t.Context(), hash(secret), store.SignIn{Hash: hash(secret), ExpiresAt: store.Now().Add(left)}))
		return secret
	}
	refused := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, errs.Unauthorized) {
			t.Errorf("%s gave %v", what, err)
		}
	}

	_, err := c.SignIn(t.Context(), endIn(newLink(), -time.Second))
	refused("an old link", err)
	if open, leave, err := c.Enter(t.Context(), endIn(newSignIn(), 300*time.Millisecond), ""); err == nil {
		<-open.Done()
		_, _, err = c.Identity(open)
		refused("a request that outlasts its sign-in", err)
		leave(nil)
	}

	lasting, first := newSignIn(), newLink()
	for range maxSignIns {
		newLink()
	}
	_, err = c.SignIn(t.Context(), first)
	refused("a link that others have pushed out", err)
	enter(t, c, lasting)

	check(t, c.SetAdminToken(t.Context(), "another"))
	_, _, err = c.Enter(t.Context(), lasting, "")
	refused("a sign-in of a replaced admin token", err)
}
