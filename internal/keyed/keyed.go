// Package keyed has a mutex for each key.
package keyed

import (
	"context"
	"sync"
)

// Mutex is ready as its zero value.
type Mutex struct {
	held sync.Map // from a key to a channel that its holder closes
}

// Lock fails only if ctx ends while it waits.
func (m *Mutex) Lock(ctx context.Context, key string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := m.held.LoadOrStore(key, mine)
		if !taken {
			return func() {
				m.held.Delete(key)
				close(mine)
			}, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
