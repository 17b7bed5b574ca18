package control

import (
	"context"
	"sync"
)

// keyedMutex is a mutex for each key. The zero value is ready.
type keyedMutex struct {
	held sync.Map // from a key to a channel that its holder closes
}

func (m *keyedMutex) lock(ctx context.Context, key string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := m.held.LoadOrStore(key, mine)
		if !taken {
			return func() {
				m.held.Delete(key)
				close(mine)
			}, nil
		}
		if err := await(ctx, theirs.(chan struct{})); err != nil {
			return nil, err
		}
	}
}
