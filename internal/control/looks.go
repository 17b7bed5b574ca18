package control

import (
	"sync"
	"time"
)

const (
	// maxLooks leaves most of the database's connections to requests, and to the beats that keep replicas and nodes alive.
	maxLooks = 4
	// lookTurn ends the turn of a worker that waits for its node, or has an operation to perform.
	lookTurn = 25 * time.Millisecond
)

// kickInTurn is kick for what no request waits on. A cluster may have news of all its sandboxes at once.
func (c *Control) kickInTurn(id string) {
	if c.fleet == nil {
		c.kick(id)
		return
	}
	select {
	case c.looks <- struct{}{}:
	case <-c.serving.Done():
		return
	}
	endTurn := sync.OnceFunc(func() { <-c.looks })
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[id]; e == nil || !c.claimWork(e) {
		endTurn()
	} else {
		c.workers.Go(func() {
			defer endTurn()
			defer time.AfterFunc(lookTurn, endTurn).Stop()
			c.work(e)
		})
	}
}

// lookAtAdopted has the worker of each sandbox called. A replica serves the project meanwhile: a sandbox's turn comes at once if a
// request waits on it, or if an action falls due.
func (c *Control) lookAtAdopted(ids []string) {
	all := func() {
		for _, id := range ids {
			c.kickInTurn(id)
		}
	}
	if c.fleet == nil {
		all()
		return
	}
	for _, id := range ids {
		c.withEntry(id, func(e *entry) {
			e.unseen = !e.busy
			c.arm(e)
		})
	}
	c.startChore(all)
}
