package agent

import (
	"sync"
	"time"
)

const onceWindow = time.Minute

// madeChanges lives here rather than on the host, which cannot know whether a call that it lost took effect.
var madeChanges ledger

// ledger remembers the changes that have succeeded lately. The zero value is ready.
type ledger struct {
	mu sync.Mutex
	// changes has a channel for each, which is closed once it has been tried. One that failed is taken out first.
	changes map[string]chan struct{}
}

// once calls change, unless one of that name has succeeded. It waits for one that is under way.
func (l *ledger) once(name string, change func() error) error {
	if name == "" {
		return change()
	}
	tried, mine := l.claim(name)
	for !mine {
		earlier := tried
		<-earlier
		if tried, mine = l.claim(name); tried == earlier {
			return nil
		}
	}
	defer close(tried)
	if err := change(); err != nil {
		l.forget(name)
		return err
	}
	time.AfterFunc(onceWindow, func() { l.forget(name) })
	return nil
}

func (l *ledger) claim(name string) (tried chan struct{}, mine bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if tried := l.changes[name]; tried != nil {
		return tried, false
	}
	if l.changes == nil {
		l.changes = map[string]chan struct{}{}
	}
	l.changes[name] = make(chan struct{})
	return l.changes[name], true
}

func (l *ledger) forget(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.changes, name)
}
