package control

import (
	"cmp"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const maxStages = 100

// actsOn lists the states in which each idle action has something to do. Delete always has.
var actsOn = map[store.Action][]store.State{
	store.Pause:   {store.Running},
	store.Suspend: {store.Running, store.Paused},
	store.Stop:    {store.Running, store.Paused, store.Suspended},
	store.Delete:  nil,
}

// IdleRequest asks for a timeout with an action, or for a policy. With neither, the operator's default holds.
type IdleRequest struct {
	Timeout time.Duration
	Action  store.Action // Suspend or Delete
	// Policy has stages and rules for waking. An empty one means never.
	Policy *store.Idle
}

func (r IdleRequest) check() error {
	switch {
	case r.Action != "" && r.Action != store.Suspend && r.Action != store.Delete:
		return errs.Field("idle_action", "must be suspend or delete, not %.64q", r.Action)
	case r.Action != "" && r.Timeout == 0:
		return errs.Field("idle_action", "needs idle_timeout")
	case r.Timeout%time.Second != 0:
		return errs.Field("idle_timeout", "must be a whole number of seconds")
	case r.Policy == nil:
		return checkDuration("idle_timeout", r.Timeout)
	case r.Timeout != 0:
		return errs.Field("idle_timeout", "cannot be given with auto_lifecycle")
	case len(r.Policy.Stages) > maxStages:
		return errs.Field("auto_lifecycle.stages", "has %d, and the limit is %d", len(r.Policy.Stages), maxStages)
	}
	var earlier time.Duration
	for _, stage := range r.Policy.Stages {
		if _, known := actsOn[stage.Action]; !known {
			return errs.Field("auto_lifecycle.stages", "an action must be pause, suspend, stop or delete, not %.64q", stage.Action)
		} else if stage.After <= earlier {
			return errs.Field("auto_lifecycle.stages", "each needs an `at` that is later than the one before")
		}
		earlier = stage.After
	}
	return checkDuration("auto_lifecycle.stages", earlier)
}

func (c *Control) resolveIdle(r IdleRequest) store.Idle {
	switch action := cmp.Or(r.Action, store.Suspend); {
	case r.Policy != nil:
		return *r.Policy
	case r.Timeout != 0:
		return store.Idle{IdleTimeout: r.Timeout, IdleAction: action, WakeOnUse: action == store.Suspend}
	case c.options.IdleTimeout != 0:
		return store.Idle{IdleTimeout: c.options.IdleTimeout, IdleAction: store.Suspend}
	default:
		return store.Idle{}
	}
}

func stagesOf(idle store.Idle) []store.Stage {
	if idle.IdleTimeout != 0 {
		return []store.Stage{{After: idle.IdleTimeout, Action: idle.IdleAction}}
	}
	return idle.Stages
}

// usage is how a sandbox is used, in one way or in all.
type usage struct {
	users int
	last  time.Time // at the earliest, this server's start
}

func (u *usage) add(users int) { u.users, u.last = u.users+users, time.Now() }

func (u usage) idleSince(now time.Time) time.Time {
	if u.users > 0 {
		return now
	}
	return u.last
}

// nextIdle is the first idle action that falls due if the sandbox is left alone from now on, and when. Of those that are
// due already it is the last. The action is empty if there is none.
func (e *entry) nextIdle(now time.Time) (action store.Action, at time.Time) {
	for _, stage := range stagesOf(e.lifetime.Idle) {
		used := e.anyUse
		if stage.OnlyCommands {
			used = e.commandUse
		}
		due := used.idleSince(now).Add(stage.After)
		applies := stage.Action == store.Delete || slices.Contains(actsOn[stage.Action], e.state)
		if applies && (action == "" || due.Before(at) || !due.After(now)) {
			action, at = stage.Action, due
		}
	}
	return action, at
}

// wakesFor reports whether a sandbox that does not run is woken for a use.
func wakesFor(s store.Sandbox, command bool) bool {
	idle, putToSleep := s.Lifetime.Idle, s.Reason == causeIdle
	if !asleep(s) && !putToSleep {
		return false
	}
	return idle.WakeOnUse || command && idle.WakeOnCommand || putToSleep && len(idle.Stages) == 0
}
