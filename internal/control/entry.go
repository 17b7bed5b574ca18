package control

import (
	"context"
	"time"

	"github.com/hutch-sandbox/hutch/internal/mask"
	"github.com/hutch-sandbox/hutch/internal/node"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// maxSleep makes a timer heed the wall clock, which goes on while a laptop sleeps.
const maxSleep = time.Minute

// The causes for which hutch acts by itself.
const (
	causeIdle     = "idle"
	causeDeadline = "deadline"
	causeOrphaned = "orphaned"
	causeUse      = "use"
	causeLease    = "lease"
	causeNode     = "node" // which is draining, or short of disk
)

// entry is what this server knows of a sandbox beyond its record.
type entry struct {
	id, project string
	mask        *mask.Mask // of its marked values, or nil
	size        runtime.Size
	lifetime    store.Lifetime
	state       store.State // as of the worker's last rest
	counted     censusKey
	orphaned    bool
	// changedAt and endedByItself are as of then too.
	changedAt, leaseRetryAt time.Time
	endedByItself           bool
	passHolders             []store.PassHolder
	public                  bool
	volumes                 []store.VolumeMount
	// A carrier that is dismissed is deleted as soon as it is not in use.
	carrier, dismissed bool
	// boots counts the agents that have begun afresh, knowing nothing of what the last was told.
	boots int
	// room and watch are what a request hands to its create: its place in the node's queue, and its stages so far.
	room  *node.Room
	watch *timing.Watch
	// wanted ends once a delete is queued, which must not wait behind a wake that has no room.
	wanted context.Context
	unwant context.CancelCauseFunc

	busy    bool // the worker runs
	again   bool // and has more to look at
	unseen  bool // it has been taken over, and its worker has yet to run
	changed chan struct{}

	commands map[string]*started // by ID
	// codeMasks are those of the executions that are under way.
	codeMasks []*mask.Mask

	anyUse, commandUse usage
	timer              *time.Timer
}

// track needs the lock, once there are workers.
func (c *Control) track(sandbox store.Sandbox) *entry {
	e := &entry{
		id: sandbox.ID, project: sandbox.ProjectID, size: sandbox.Size, volumes: sandbox.Volumes, carrier: sandbox.Carrier,
		lifetime: sandbox.Lifetime, state: sandbox.State, changed: make(chan struct{}), commands: map[string]*started{},
		changedAt: sandbox.UpdatedAt, passHolders: sandbox.PassHolders, public: sandbox.Ingress.Public,
	}
	e.wanted, e.unwant = context.WithCancelCause(context.Background())
	e.touch()
	c.entries[e.id], e.counted.runtime = e, sandbox.Runtime
	c.recount(e, sandbox.State)
	return e
}

// withEntry calls f under the lock, unless the sandbox is gone.
func (c *Control) withEntry(id string, f func(*entry)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[id]; e != nil {
		f(e)
	}
}

// forget needs the lock.
func (c *Control) forget(e *entry) {
	if e.room != nil {
		go e.room.Started() // its create never ran
	}
	e.disarm()
	e.notify()
	c.recount(e, store.Deleted)
	delete(c.entries, e.id)
}

func (e *entry) notify() {
	close(e.changed)
	e.changed = make(chan struct{})
}

// watch returns a channel that is closed at the sandbox's next change. Call it before reading the record.
func (c *Control) watch(id string) (changed <-chan struct{}, busy bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return nil, false, ErrClosing
	} else if e := c.entries[id]; e != nil {
		if e.unseen {
			c.startWorker(e)
		}
		return e.changed, e.busy, nil
	}
	return nil, false, nil
}

// use keeps a sandbox from being idle until release.
func (c *Control) use(id string) (release func()) { return c.useAs(id, 0) }

// useForCommand also counts for the stages that look only at commands.
func (c *Control) useForCommand(id string) (release func()) { return c.useAs(id, 1) }

func (c *Control) useAs(id string, commands int) (release func()) {
	count := func(sign int) {
		c.withEntry(id, func(e *entry) {
			if e.anyUse.add(sign); commands > 0 {
				e.commandUse.add(sign * commands)
			}
			c.arm(e)
		})
	}
	count(+1)
	return func() { count(-1) }
}

// touch starts the idle clocks again.
func (e *entry) touch() {
	e.anyUse.add(0)
	e.commandUse.add(0)
}

// next is what hutch will do to the sandbox by itself, and when. The action is empty if nothing.
func (e *entry) next(now time.Time) (action store.Action, cause string, at time.Time) {
	deadline := e.lifetime.Deadline
	action, at = e.nextIdle(now)
	cause = causeIdle
	if leaseAction, leaseAt := e.nextByLease(); leaseAction != "" && (at.IsZero() || leaseAt.Before(at)) {
		action, cause, at = leaseAction, causeLease, leaseAt
	}
	switch {
	case e.orphaned, e.dismissed && e.anyUse.users == 0:
		return store.Delete, causeOrphaned, now
	case !deadline.IsZero() && (at.IsZero() || !deadline.After(at) || !deadline.After(now)):
		return store.Delete, causeDeadline, deadline
	case !at.IsZero():
		return action, cause, at
	default:
		return "", "", time.Time{}
	}
}

// arm has the worker called when the next action falls due. It needs the lock.
func (c *Control) arm(e *entry) {
	e.disarm()
	now := time.Now()
	action, _, at := e.next(now)
	if action == "" || c.closing {
		return
	}
	e.timer = time.AfterFunc(min(at.Sub(now), maxSleep), func() {
		c.withEntry(e.id, func(e *entry) {
			if action, _ := e.due(); action != "" {
				c.startWorker(e)
			} else {
				c.arm(e)
			}
		})
	})
}

func (e *entry) due() (action store.Action, cause string) {
	now := time.Now()
	if action, cause, at := e.next(now); !at.After(now) {
		return action, cause
	}
	return "", ""
}

func (e *entry) disarm() {
	if e.timer != nil {
		e.timer.Stop()
	}
}
