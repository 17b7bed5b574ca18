package control

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/time/rate"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The limits of requests. docs/access.md lists them.
const (
	// DefaultRequestsPerSecond is the usual value of Options.RequestsPerSecond.
	DefaultRequestsPerSecond = 2000
	guessesPerSecond         = 100
	burstSeconds             = 10

	bucketsPerGeneration = 16384
)

// rateLimits has a bucket for each key. It forgets those that have gone unused for a whole generation, which bounds its memory.
// The zero value is ready.
type rateLimits struct {
	mu           sync.Mutex
	recent, idle map[string]*rate.Limiter
}

func (l *rateLimits) take(key string, perSecond int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	bucket := cmp.Or(l.recent[key], l.idle[key])
	if bucket == nil || bucket.Limit() != rate.Limit(perSecond) {
		bucket = rate.NewLimiter(rate.Limit(perSecond), perSecond*burstSeconds)
	}
	if l.recent == nil || len(l.recent) >= bucketsPerGeneration {
		l.recent, l.idle = map[string]*rate.Limiter{}, l.recent
	}
	if l.recent[key] = bucket; !bucket.Allow() {
		return errs.New(errs.RateLimited, "there are too many requests: the limit is %d a second", perSecond)
	}
	return nil
}

func (c *Control) requestsPerSecond() int {
	return cmp.Or(int(c.options.RequestsPerSecond), DefaultRequestsPerSecond)
}

// limitRate gives one token half of its project's rate, so that an agent cannot shut out the application that minted its token.
func (c *Control) limitRate(who *caller) error {
	if who.admin {
		return c.rates.take("admin", c.requestsPerSecond())
	}
	perSecond := cmp.Or(who.project.Quota.RequestsPerSecond, c.requestsPerSecond())
	if err := c.rates.take(who.token.ID, max(1, perSecond/2)); err != nil {
		return err
	}
	return c.rates.take(who.token.ProjectID, perSecond)
}

// limitGuesses comes after the token is looked up, so that a neighbour at the same address cannot shut a valid one out.
func (c *Control) limitGuesses(ctx context.Context, failure error) error {
	if !errors.Is(failure, errs.Unauthorized) {
		return failure
	}
	return firstError(c.guesses.take(networkOf(ctx), guessesPerSecond), failure)
}

func networkOf(ctx context.Context) string {
	address := originOf(ctx).Address.Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64)) // one machine may have a whole /64
	return network.String()
}
