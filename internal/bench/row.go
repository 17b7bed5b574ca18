package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// roundTimeout allows for emulated guests that share a few cores.
	roundTimeout = 5 * time.Minute
	// roundsToFindPool is how many may pass without a hit. The first only makes the demand known.
	roundsToFindPool = 3
)

// unfit is why a deployment does not allow for a measure, though nothing is wrong with it.
type unfit string

func (u unfit) Error() string { return string(u) }

const errNoPool = unfit("no create found its sandbox in a pool: pools are off, or have no room")

// row is one measure, at one concurrency.
type row struct {
	measure
	Options
	pool  string
	width int
}

func (r row) String() string {
	words := []string{r.name}
	if r.pool != "" {
		words = append(words, "pool "+r.pool)
	}
	if r.width > 1 {
		words = append(words, fmt.Sprintf("%d at once", r.width))
	}
	return strings.Join(words, ", ")
}

// lane is one of the clients that go at once.
type lane struct {
	*Session
	wantsHit      bool
	transferBytes int64

	sandbox Created
	// spent are the sandboxes to delete when the round is over.
	spent []string
	value float64
}

// tally is what the rounds of a row have found.
type tally struct {
	values []float64
	stages [][]Stage
	missed int
}

func (r row) run(ctx context.Context, s *Session) Result {
	var found tally
	err := r.sample(ctx, s, &found)
	result := Result{
		Measure: r.name, Pool: r.pool, Concurrency: r.width, Unit: r.unit,
		Samples: len(found.values), Percentiles: summarize(found.values, r.unit == unitRate), Stages: medianStages(found.stages),
	}
	if err != nil {
		_, isUnfit := errors.AsType[unfit](err)
		result.Note, result.Failed = err.Error(), !isUnfit
	} else if len(found.values) < r.Runs {
		result.Note = fmt.Sprintf("%d more missed the pool, and are left out", found.missed)
	}
	return result
}

func (r row) sample(ctx context.Context, s *Session, found *tally) error {
	lanes := make([]*lane, r.width)
	for i := range lanes {
		lanes[i] = &lane{Session: s, wantsHit: r.pool == Hit, transferBytes: r.TransferBytes}
	}
	if err := together(ctx, lanes, r.begin); err != nil {
		return err
	}
	rounds := (r.Runs + r.width - 1) / r.width
	for round := 0; len(found.values) < r.Runs && round < rounds+roundsToFindPool; round++ {
		if round == roundsToFindPool && len(found.values) == 0 {
			return errNoPool
		}
		if err := together(ctx, lanes, r.before, r.take, deleteSpent); err != nil {
			return err
		}
		for _, l := range lanes {
			if l.wantsHit && !l.sandbox.Hit {
				found.missed++
				continue
			}
			if found.values = append(found.values, l.value); r.creates {
				found.stages = append(found.stages, l.sandbox.Stages)
			}
		}
		if r.pool == Hit {
			if err := s.awaitRefill(ctx, r.width); err != nil {
				return err
			}
		}
	}
	return nil
}

// together has all lanes end one step before any begins the next, so that what is timed runs only beside its like.
func together(ctx context.Context, lanes []*lane, steps ...step) error {
	ctx, cancel := context.WithTimeoutCause(ctx, roundTimeout, fmt.Errorf("a round took over %v", roundTimeout))
	defer cancel()
	for _, step := range steps {
		if step == nil {
			continue
		}
		if err := AtOnce(len(lanes), func(i int) error { return step(ctx, lanes[i]) }); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

// AtOnce makes n calls side by side, waits for them all, and returns one of their errors.
func AtOnce(n int, call func(i int) error) error {
	var calls sync.WaitGroup
	failures := make([]error, n)
	for i := range n {
		calls.Go(func() { failures[i] = call(i) })
	}
	calls.Wait()
	return cmp.Or(failures...)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
