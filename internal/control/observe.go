package control

import (
	"time"

	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// observeOperation takes one that has ended, and is yet to be stored so.
func (c *Control) observeOperation(sandbox store.Sandbox, op store.Operation, watch *timing.Watch) {
	c.countAs(sandbox.ID, op.Outcome.SandboxState)
	if op.Action == store.Create && op.Outcome.Failure == nil {
		c.history.noteCreate(time.Since(watch.Began()), op.Outcome.FromPool)
	}
}
