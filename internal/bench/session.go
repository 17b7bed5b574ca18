package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const (
	// Label is the key of the metadata by which a session finds its sandboxes. Copies inherit it.
	Label = "hutch_bench"

	// lifetime ends the sandboxes of a run that was killed outright.
	lifetime      = 30 * time.Minute
	clearTimeout  = 5 * time.Minute
	deletesAtOnce = 8
	// refillStretch allows for a refill's low priority.
	refillStretch = 2
)

// Target is the deployment, and what to create there.
type Target struct {
	URL, Token, Project string
	// HTTP may be nil.
	HTTP              *http.Client
	Template, Runtime string
}

// Session makes timed calls. It is safe for concurrent use.
type Session struct {
	api    *client.Client
	target Target
	name   string
	// quickestMiss is a time.Duration, or 0.
	quickestMiss atomic.Int64
	created      atomic.Bool
}

// Open calls nothing yet. The caller must Clear the session.
func Open(target Target) (*Session, error) {
	api, err := client.New(target.URL, target.Token, client.WithHTTPClient(listenForTimings(target.HTTP)))
	if err != nil {
		return nil, err
	}
	return &Session{api: api.In(target.Project), target: target, name: rand.Text()}, nil
}

// Shape is what a create asks for. The zero value is a miss, of the server's usual size.
type Shape struct {
	FromPool  bool
	Resources *apiv1.Resources
}

// Created is a sandbox, and how it came to be.
type Created struct {
	ID     string
	Hit    bool
	Took   time.Duration
	Stages []Stage
}

// Create takes from the request until the sandbox runs.
func (s *Session) Create(ctx context.Context, shape Shape) (Created, error) {
	request := apiv1.CreateSandboxRequest{
		Template: cmp.Or(s.target.Template, apiv1.DefaultTemplate), Runtime: s.target.Runtime, Resources: shape.Resources,
		NoPool: !shape.FromPool, Lifetime: apiv1.Duration(lifetime), Metadata: map[string]any{Label: s.name},
	}
	ctx, timing := withTiming(ctx)
	began := time.Now()
	// A request that was cut short might be recorded only after Clear has looked.
	accepted, err := s.api.BeginCreate(context.WithoutCancel(ctx), request)
	if err != nil {
		return Created{}, err
	}
	s.created.Store(true)
	op, err := s.api.Outcome(ctx, accepted)
	if err != nil {
		return Created{}, err
	}
	created := Created{ID: accepted.SandboxID, Took: time.Since(began), Hit: op.Result != nil && op.Result.FromPool, Stages: parseTiming(*timing)}
	if quickest := s.quickestMiss.Load(); !created.Hit && (quickest == 0 || int64(created.Took) < quickest) {
		s.quickestMiss.Store(int64(created.Took))
	}
	return created, nil
}

// Start is Create, but takes until the first output of a command.
func (s *Session) Start(ctx context.Context, shape Shape, argv []string) (Created, error) {
	began := time.Now()
	created, err := s.Create(ctx, shape)
	if err != nil {
		return created, err
	}
	out, err := s.exec(ctx, created.ID, argv)
	created.Took = out.First.Sub(began)
	return created, err
}

// describeFirst creates twice, since the first may have to boot, and the second tells what a refill takes.
func (s *Session) describeFirst(ctx context.Context) (apiv1.Sandbox, error) {
	if _, err := s.Create(ctx, Shape{}); err != nil {
		return apiv1.Sandbox{}, err
	}
	created, err := s.Create(ctx, Shape{})
	if err != nil {
		return apiv1.Sandbox{}, err
	}
	return s.api.Sandbox(ctx, created.ID)
}

// awaitRefill goes by the time of a miss, since the API does not show a pool.
func (s *Session) awaitRefill(ctx context.Context, machines int) error {
	return sleep(ctx, time.Duration(s.quickestMiss.Load())*refillStretch*time.Duration(machines))
}

// Fork returns the copies once they run.
func (s *Session) Fork(ctx context.Context, id string, count int) ([]string, error) {
	return s.api.Fork(ctx, id, apiv1.ForkRequest{Count: count})
}

// Delete passes over sandboxes that are gone already.
func (s *Session) Delete(ctx context.Context, ids ...string) error {
	var deletes errgroup.Group
	deletes.SetLimit(deletesAtOnce)
	for _, id := range ids {
		deletes.Go(func() error {
			err := s.api.Delete(ctx, id)
			if refusal, refused := errors.AsType[*apiv1.Error](err); refused && refusal.Code == apiv1.CodeNotFound {
				return nil
			}
			return err
		})
	}
	return deletes.Wait()
}

// Clear deletes all of the session's sandboxes, even after ctx has ended. It looks again, for the copies of a fork that was under way.
func (s *Session) Clear(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), clearTimeout)
	defer cancel()
	for s.created.Load() {
		ids, err := s.find(ctx)
		if err == nil && len(ids) == 0 {
			break
		} else if err = errors.Join(err, s.Delete(ctx, ids...)); err != nil {
			return fmt.Errorf("sandboxes with the metadata %s=%s may be left, for %v at most: %w", Label, s.name, lifetime, err)
		}
	}
	return nil
}

func (s *Session) find(ctx context.Context) (ids []string, _ error) {
	for sandbox, err := range s.api.SandboxesWhere(ctx, client.SandboxFilter{Metadata: map[string]string{Label: s.name}}) {
		if err != nil {
			return ids, err
		}
		ids = append(ids, sandbox.ID)
	}
	return ids, nil
}
