// Package timing times the stages of a piece of work that passes through several layers, by way of its context.
package timing

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Stage is a part of the work. The JSON is a stored format.
type Stage struct {
	Name string        `json:"name"`
	Took time.Duration `json:"took_ns"`
}

// Watch is safe for concurrent use. One that is nil notes nothing.
type Watch struct {
	mu     sync.Mutex
	last   time.Time
	stages []Stage
}

type watchKey struct{}

// Start returns a watch whose first stage begins now.
func Start() *Watch { return &Watch{last: time.Now()} }

// With returns a context whose stages w notes.
func With(ctx context.Context, w *Watch) context.Context {
	return context.WithValue(ctx, watchKey{}, w)
}

// Of returns a context's watch, or nil.
func Of(ctx context.Context) *Watch {
	w, _ := ctx.Value(watchKey{}).(*Watch)
	return w
}

// End gives a name to the time since the last stage ended. The times of a name that is given twice add up.
func End(ctx context.Context, name string) {
	w := Of(ctx)
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	at := slices.IndexFunc(w.stages, func(s Stage) bool { return s.Name == name })
	if at < 0 {
		at, w.stages = len(w.stages), append(w.stages, Stage{Name: name})
	}
	now := time.Now()
	w.stages[at].Took, w.last = w.stages[at].Took+now.Sub(w.last), now
}

// Stages returns those that have ended, in order.
func (w *Watch) Stages() []Stage {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.stages)
}
