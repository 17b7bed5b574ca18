package node

import (
	"cmp"
	"context"
	"errors"
	goruntime "runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultPoolShare of the memory budget may be in spares.
	DefaultPoolShare = 0.05

	// refillDelay lets a new sandbox's first command go ahead of the making of its replacement.
	refillDelay = 50 * time.Millisecond
	// reviewInterval is for what nothing tells of: memory that others take, a spare that ends, an upgrade, demand that ages.
	reviewInterval = 2 * time.Second
	// guessedSpareBytes stands in until one of a pool's has been measured.
	guessedSpareBytes = 32 << 20
)

// pools keep spares of the templates and sizes that are in use, in the memory that sandboxes leave.
type pools struct {
	node        *Node
	budgetBytes int64
	// heldBytes counts the spares that are being made, too.
	heldBytes atomic.Int64

	review  *time.Timer
	ctx     context.Context
	end     context.CancelFunc
	working sync.WaitGroup

	mu      sync.Mutex
	bySpec  map[Spec]*pool
	filling int
	// reviewAt is when the timer is set for, or zero.
	reviewAt time.Time
}

type pool struct {
	demand
	template   string
	ready      []*spare // oldest first
	filling    int
	spareBytes int64
	claimedAt  time.Time

	// ctx ends the making of its spares, and working waits for that and for their removal.
	ctx     context.Context
	end     context.CancelFunc
	working sync.WaitGroup
}

func newPools(n *Node, budgetBytes int64) *pools {
	p := &pools{node: n, budgetBytes: budgetBytes, bySpec: map[Spec]*pool{}}
	p.ctx, p.end = context.WithCancel(context.Background())
	p.review = time.AfterFunc(time.Hour, p.balance)
	p.review.Stop()
	return p
}

// take returns a spare, or nil. Either way it counts as demand.
func (p *pools) take(spec Spec, template string) (taken *spare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.budgetBytes == 0 {
		return nil
	}
	pool := p.poolOf(spec)
	pool.template, pool.claimedAt = template, time.Now()
	pool.note(pool.claimedAt)
	if at := slices.IndexFunc(pool.ready, func(s *spare) bool { return !s.ended() }); at >= 0 {
		taken = pool.ready[at]
		pool.ready = slices.Delete(pool.ready, at, at+1)
		p.heldBytes.Add(-taken.bytes)
	}
	return taken
}

// poolOf needs the lock.
func (p *pools) poolOf(spec Spec) *pool {
	if p.bySpec[spec] == nil {
		made := &pool{spareBytes: guessedSpareBytes}
		made.ctx, made.end = context.WithCancel(p.ctx)
		p.bySpec[spec] = made
	}
	return p.bySpec[spec]
}

// spawn needs the lock.
func (p *pools) spawn(pool *pool, work func()) {
	pool.working.Add(1)
	p.working.Go(func() {
		defer pool.working.Done()
		work()
	})
}

// reviewSoon is for when a sandbox has started.
func (p *pools) reviewSoon() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reviewWithin(refillDelay)
}

// reviewIfShort is for when a sandbox has been admitted, perhaps into memory that spares have.
func (p *pools) reviewIfShort() {
	if held := p.heldBytes.Load(); held > 0 && held > p.node.queue.LastRoom() {
		p.balance()
	}
}

// reviewWithin needs the lock.
func (p *pools) reviewWithin(delay time.Duration) {
	if at := time.Now().Add(delay); len(p.bySpec) > 0 && (p.reviewAt.IsZero() || at.Before(p.reviewAt)) {
		p.reviewAt = at
		p.review.Reset(delay)
	}
}

// balance discards the spares that are not wanted or have no room, and begins to make those that are missing.
func (p *pools) balance() {
	sources, measured := p.survey()
	allowedBytes := min(p.budgetBytes, p.node.queue.Room())
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	now := time.Now()
	var specs []Spec
	for spec, pool := range p.bySpec {
		for _, s := range pool.ready {
			bytes := cmp.Or(measured[s], s.bytes)
			p.heldBytes.Add(bytes - s.bytes)
			s.bytes = bytes
		}
		p.shed(pool, func(s *spare) bool { return s.ended() || sources[spec] != "" && s.source != sources[spec] })
		for len(pool.ready) > pool.wanted(now) {
			p.shedOne(pool)
		}
		if pool.wanted(now)+pool.filling > 0 {
			specs = append(specs, spec)
		} else {
			pool.end()
			delete(p.bySpec, spec)
		}
	}
	// The pool with the fewest goes first, so that one burst does not take the whole budget.
	slices.SortFunc(specs, func(a, b Spec) int { return p.bySpec[a].compare(p.bySpec[b]) })
	for _, spec := range slices.Backward(specs) {
		for pool := p.bySpec[spec]; len(pool.ready) > 0 && p.heldBytes.Load() > allowedBytes; {
			p.shedOne(pool)
		}
	}
	for _, spec := range specs {
		p.refill(spec, p.bySpec[specs[len(specs)-1]], allowedBytes, now)
	}
	p.reviewAt = time.Time{}
	p.reviewWithin(reviewInterval)
}

func (pool *pool) compare(other *pool) int {
	if byCount := len(pool.ready) + pool.filling - len(other.ready) - other.filling; byCount != 0 {
		return byCount
	}
	return other.claimedAt.Compare(pool.claimedAt)
}

// survey finds the boot snapshot that each pool's next spare would be a clone of, and each spare's memory. A template's own root can
// undo the freeze, and grow.
func (p *pools) survey() (sources map[Spec]string, measured map[*spare]int64) {
	sources, measured = map[Spec]string{}, map[*spare]int64{}
	p.mu.Lock()
	for spec, pool := range p.bySpec {
		sources[spec] = ""
		for _, s := range pool.ready {
			measured[s] = 0
		}
	}
	p.mu.Unlock()
	for s := range measured {
		measured[s] = s.MemoryBytes()
	}
	for spec := range sources {
		if rt, err := p.node.runtimes.Of(spec.Runtime); err == nil {
			sources[spec], _ = p.node.boots.path(rt, spec) // after a failure it is no spare's
		}
	}
	return sources, measured
}

// refill needs the lock. A pool takes its room from the largest, if that has two more.
func (p *pools) refill(spec Spec, largest *pool, allowedBytes int64, now time.Time) {
	pool := p.bySpec[spec]
	for len(pool.ready)+pool.filling < pool.wanted(now) && p.filling < max(1, goruntime.NumCPU()/4) {
		bytes := pool.spareBytes
		if p.heldBytes.Load()+bytes > allowedBytes {
			if len(largest.ready) < len(pool.ready)+pool.filling+2 || bytes > allowedBytes {
				return
			}
			p.shedOne(largest)
			continue
		}
		p.filling, pool.filling = p.filling+1, pool.filling+1
		p.heldBytes.Add(bytes)
		p.spawn(pool, func() { p.fill(spec, pool, bytes) })
	}
}

func (p *pools) fill(spec Spec, pool *pool, reservedBytes int64) {
	s, err := p.node.makeSpare(pool.ctx, spec)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.filling, pool.filling = p.filling-1, pool.filling-1
	p.heldBytes.Add(-reservedBytes)
	p.reviewWithin(0)
	if err != nil {
		pool.demand = demand{} // the next create tries again
		if pool.ctx.Err() == nil && !errors.Is(err, errNoBootSnapshot) {
			p.node.log.Warn("cannot make a spare for a warm pool", "template", spec.TemplateDigest, "error", err)
		}
		return
	}
	pool.ready, pool.spareBytes = append(pool.ready, s), s.bytes
	p.heldBytes.Add(s.bytes)
}

// shed needs the lock.
func (p *pools) shed(pool *pool, unwanted func(*spare) bool) {
	pool.ready = slices.DeleteFunc(pool.ready, func(s *spare) bool {
		if !unwanted(s) {
			return false
		}
		p.heldBytes.Add(-s.bytes)
		p.spawn(pool, func() { p.discard(s) })
		return true
	})
}

func (p *pools) shedOne(pool *pool) {
	oldest := pool.ready[0]
	p.shed(pool, func(s *spare) bool { return s == oldest })
}

func (p *pools) discard(s *spare) {
	if err := s.discard(); err != nil {
		p.node.log.Warn("cannot remove a spare", "error", err)
	}
}

// drain forgets some pools, and reports whether there were any. Their spares are gone when it returns.
func (p *pools) drain(which func(Spec) bool) bool {
	var drained []*pool
	p.mu.Lock()
	for spec, pool := range p.bySpec {
		if which(spec) {
			pool.end()
			drained = append(drained, pool)
			delete(p.bySpec, spec)
		}
	}
	p.mu.Unlock()
	var discarding sync.WaitGroup
	for _, pool := range drained {
		pool.working.Wait()
		for _, s := range pool.ready {
			p.heldBytes.Add(-s.bytes)
			discarding.Go(func() { p.discard(s) })
		}
	}
	discarding.Wait()
	return len(drained) > 0
}

func everyPool(Spec) bool { return true }

func (p *pools) close() {
	p.mu.Lock()
	p.end()
	p.review.Stop()
	p.mu.Unlock()
	p.working.Wait()
	p.drain(everyPool)
}

// beforeSpares tries again without the pools, if they may have what a sandbox lacks: a user of its own, or room on the disk.
func (n *Node) beforeSpares(start func() error) error {
	err := start()
	if lacksRoom(err) && n.pools.drain(everyPool) {
		return start()
	}
	return err
}
