package control

import (
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/store"
)

func TestWhatALeaseAsks(t *testing.T) {
	now := time.Now()
	until, retry := now.Add(time.Minute), now.Add(time.Hour)
	kill, pause := store.Lease{Until: until, Action: store.Delete}, store.Lease{Until: until, Action: store.Suspend}
	for name, c := range map[string]struct {
		lease  store.Lease
		e      entry
		action store.Action
		at     time.Time
	}{
		"one that runs":                   {pause, entry{state: store.Running}, store.Suspend, until},
		"one whose suspend has failed":    {pause, entry{state: store.Running, leaseRetryAt: retry}, store.Suspend, retry},
		"one that was paused":             {lease: kill, e: entry{state: store.Suspended}},
		"one that kept only its files":    {lease: kill, e: entry{state: store.Stopped}},
		"one that crashed":                {kill, entry{state: store.Failed, endedByItself: true}, store.Delete, until},
		"one that crashed, to be kept":    {lease: pause, e: entry{state: store.Failed, endedByItself: true}},
		"one that rests with a retention": {store.Lease{Retention: time.Hour}, entry{state: store.Suspended, changedAt: now}, store.Delete, retry},
		"one that runs with a retention":  {lease: store.Lease{Retention: time.Hour}, e: entry{state: store.Running}},
	} {
		c.e.lifetime.Lease = c.lease
		if action, _, at := c.e.next(now); action != c.action || !at.Equal(c.at) {
			t.Errorf("%s: got %q at %v", name, action, at)
		}
	}
}
