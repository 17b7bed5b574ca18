package steward

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// maxHops is above the number of replicas that a search may pass, in any cluster that hutch is meant for.
const maxHops = 32

// ErrElsewhere ends a request here. Its client sees that only if it could not be passed on.
var ErrElsewhere = errs.New(errs.Unavailable, "the replica that acts for the project cannot be reached: try again").With("reason", "replica_unreachable")

// Detour lets a request be passed on, as long as none of its body has been read.
type Detour struct {
	// Via has the IDs of the replicas that it has come through.
	Via []string
	// Closed says that it could not be passed on, and may have been carried out there. So it must fail, whoever is the steward now.
	Closed bool
	// To is set once it is to be passed on. Whatever its handler then answers is of no account.
	To atomic.Pointer[Peer]
}

type detourKey struct{}

// WithDetour returns a request's context.
func WithDetour(ctx context.Context, d *Detour) context.Context {
	return context.WithValue(ctx, detourKey{}, d)
}

// detourOf gives work that is no request one that nobody will take.
func detourOf(ctx context.Context) *Detour {
	if d, _ := ctx.Value(detourKey{}).(*Detour); d != nil {
		return d
	}
	return &Detour{}
}

// DetourAlone returns a context with nothing of a request's but its Detour, for a call that is made in that request's name.
func DetourAlone(request context.Context) context.Context {
	d, _ := request.Value(detourKey{}).(*Detour)
	return WithDetour(context.Background(), d)
}

// ID is this replica's.
func (r *Replica) ID() string { return r.id }

// Attend returns once a project is this replica's, or fails with ErrElsewhere.
func (r *Replica) Attend(ctx context.Context, project string) error {
	if detourOf(ctx).Closed {
		return ErrElsewhere
	}
	d := r.duty(project)
	if d == nil {
		found, err := r.store.StewardOf(ctx, project)
		if err != nil {
			return err
		} else if found.ReplicaID != r.id {
			r.mu.Lock()
			defer r.mu.Unlock()
			return divert(ctx, *r.peer(store.Replica{ID: found.ReplicaID, Address: found.Address}))
		}
		d = r.assume(project, found.Term)
	}
	select {
	case <-d.adopted:
		return context.Cause(r.life)
	case <-r.life.Done():
		return context.Cause(r.life)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// AskNext is for a request that does not say whose it is. It fails with ErrElsewhere unless every replica has had it.
func (r *Replica) AskNext(ctx context.Context) error {
	if d, _ := ctx.Value(detourKey{}).(*Detour); d != nil && d.Closed {
		return ErrElsewhere
	} else if d != nil {
		for _, p := range r.Peers() {
			if p.ID != r.id && !slices.Contains(d.Via, p.ID) {
				return divert(ctx, p)
			}
		}
	}
	return nil
}

func divert(ctx context.Context, to Peer) error {
	if d := detourOf(ctx); len(d.Via) < maxHops {
		d.To.Store(&to)
	}
	return ErrElsewhere
}

func (r *Replica) duty(project string) *duty {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.duties[project]
}

// Term is 0 for a project that is not this replica's.
func (r *Replica) Term(project string) int64 {
	if d := r.duty(project); d != nil {
		return d.term
	}
	return 0
}

func (r *Replica) assume(project string, term int64) *duty {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d := r.duties[project]; d != nil {
		return d
	}
	d := &duty{term, make(chan struct{})}
	if r.duties[project] = d; r.life.Err() == nil {
		r.working.Go(func() {
			defer close(d.adopted)
			if err := r.adopt(store.Patient(r.life), project); err != nil {
				r.end(fmt.Errorf("take the project %s over: %w", project, err))
			}
		})
	}
	return d
}

// takeUnattended takes one project at a time, so that those of a replica that has died are shared out.
func (r *Replica) takeUnattended() {
	for going := true; going; going = r.wait(r.look) {
		projects, err := r.store.Unattended(r.life)
		for i := 0; i < len(projects) && err == nil; i++ {
			if err = r.Attend(r.life, projects[i]); errors.Is(err, ErrElsewhere) || errors.Is(err, errs.NotFound) {
				err = nil
			}
		}
	}
}
