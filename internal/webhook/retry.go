package webhook

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const longestPause = 8 * time.Hour

// pauses come between attempts, each give or take a fifth. docs/webhooks.md lists them.
var pauses = []time.Duration{
	2 * time.Second, 15 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 4 * time.Hour, longestPause, longestPause,
}

// Settle returns a delivery as it is after one more attempt. A test gets only one, since its caller waits for the outcome.
func Settle(d store.Delivery, r Result, now time.Time) store.Delivery {
	earlier := len(d.Attempts)
	d.Attempts, d.ClaimedBy, d.DueAt = append(slices.Clip(d.Attempts), r.WebhookAttempt), "", time.Time{}
	switch {
	case r.Status/100 == 2:
		d.State = apiv1.DeliverySucceeded
	case r.Final, earlier >= len(pauses), d.Event.Type == apiv1.WebhookTest:
		d.State = apiv1.DeliveryFailed
	default:
		pause := pauses[earlier]
		d.DueAt = now.Add(max(pause-pause/5, r.RetryAfter) + rand.N(2*pause/5))
	}
	return d
}

// parseRetryAfter takes seconds or a date, and is 0 for anything else.
func parseRetryAfter(text string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, longestPause)
	} else if date, err := http.ParseTime(text); err == nil {
		return max(0, min(date.Sub(now), longestPause))
	}
	return 0
}
