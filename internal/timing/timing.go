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

// Lap is one stretch of a stage.
type Lap struct {
	Name         string
	Began, Ended time.Time
}

// Watch is safe for concurrent use. One that is nil notes nothing.
type Watch struct {
	began time.Time

	mu   sync.Mutex
	laps []Lap
}

type watchKey struct{}

// Start returns a watch whose first stage begins now.
func Start() *Watch { return &Watch{began: time.Now()} }

// With returns a context whose stages w notes.
func With(ctx context.Context, w *Watch) context.Context {
	return context.WithValue(ctx, watchKey{}, w)
}

// Of returns a context's watch, or nil.
func Of(ctx context.Context) *Watch {
	w, _ := ctx.Value(watchKey{}).(*Watch)
	return w
}

// End gives a name to the time since the last stage ended.
func End(ctx context.Context, name string) {
	w := Of(ctx)
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	lap := Lap{name, w.began, time.Now()}
	if len(w.laps) > 0 {
		lap.Began = w.laps[len(w.laps)-1].Ended
	}
	w.laps = append(w.laps, lap)
}

// Append notes stages that another process has timed, and that have just ended.
func Append(ctx context.Context, stages []Stage) {
	w := Of(ctx)
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	at := w.began
	if len(w.laps) > 0 {
		at = w.laps[len(w.laps)-1].Ended
	}
	for _, stage := range stages {
		w.laps, at = append(w.laps, Lap{stage.Name, at, at.Add(stage.Took)}), at.Add(stage.Took)
	}
}

// Began is when the first stage did. The watch must not be nil.
func (w *Watch) Began() time.Time { return w.began }

// Laps returns those that have ended, in order.
func (w *Watch) Laps() []Lap {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.laps)
}

// Stages returns those that have ended, in order. The times of a name that was given twice add up.
func (w *Watch) Stages() (stages []Stage) {
	for _, lap := range w.Laps() {
		at := slices.IndexFunc(stages, func(s Stage) bool { return s.Name == lap.Name })
		if at < 0 {
			at, stages = len(stages), append(stages, Stage{Name: lap.Name})
		}
		stages[at].Took += lap.Ended.Sub(lap.Began)
	}
	return stages
}
