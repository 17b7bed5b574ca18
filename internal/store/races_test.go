package store

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

// rivals are two Store values on one database.
type rivals [2]*Store

// eachRound gives each its own name.
func eachRound(t *testing.T, play func(r rivals, name string)) {
	location := testpg.Location(t)
	r := rivals{open(t, location), open(t, location)}
	rounds := 2 // SQLite has one writer at a time, and so no race to hit
	if testpg.Active() {
		rounds = 6
	}
	for round := 0; round < rounds && !t.Failed(); round++ {
		play(r, fmt.Sprint("round", round))
	}
}

// race makes some calls at once, and counts those that succeed. The others must fail with refusal.
func (r rivals) race(t *testing.T, calls int, refusal error, call func(s *Store, i int) error) (succeeded int) {
	t.Helper()
	outcomes, begin := make([]error, calls), make(chan struct{})
	var racing sync.WaitGroup
	for i := range calls {
		racing.Go(func() {
			<-begin
			outcomes[i] = call(r[i%len(r)], i)
		})
	}
	close(begin)
	racing.Wait()
	for i, outcome := range outcomes {
		if outcome == nil {
			succeeded++
		} else if !errors.Is(outcome, refusal) {
			t.Errorf("call %d gave %v", i, outcome)
		}
	}
	return succeeded
}

func tokenIn(project, id, parent string) Token {
	return Token{ID: id, ProjectID: project, Lineage: parent + id + "/", Hash: id, ExpiresAt: then}
}

func TestOfRivalsForOneThingOneWins(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		held := tokenIn(name, name, "")
		check(t, errors.Join(r[0].AddProject(ctx, Project{ID: name, Name: name}), r[0].AddToken(ctx, held, 1),
			r[0].AddSignIn(ctx, SignIn{Hash: name}, 1),
			r[0].AddSandbox(ctx, Sandbox{ID: name, ProjectID: name}, Operation{ID: name}, nil),
			r[0].AddSnapshot(ctx, Snapshot{ID: name, SandboxID: name, Kept: true}, Operation{ID: name + "snapshot"}, nil, nil)))
		for _, prize := range []struct {
			what    string
			refusal error
			take    func(s *Store, id string) error
		}{
			{"an idempotency key", ErrKeyTaken, func(s *Store, id string) error {
				return s.AddSandbox(ctx, Sandbox{ID: id, ProjectID: name}, Operation{ID: id}, &Key{Hash: name})
			}},
			{"the last place for a token", ErrTooManyTokens, func(s *Store, id string) error { return s.AddToken(ctx, tokenIn(name, id, ""), 2) }},
			{"the last place for a webhook", ErrTooManyWebhooks, func(s *Store, id string) error {
				return s.AddWebhook(ctx, Webhook{ID: id, ProjectID: name}, 1)
			}},
			{"a project's name", errs.Conflict, func(s *Store, id string) error { return s.AddProject(ctx, Project{ID: id, Name: name + "twin"}) }},
			{"a volume's name", errs.Conflict, func(s *Store, id string) error { return s.AddVolume(ctx, Volume{ID: id, ProjectID: name}) }},
			{"a secret's name", errs.Conflict, func(s *Store, id string) error {
				_, err := s.SetSecret(ctx, Secret{ID: id, ProjectID: name}, true)
				return err
			}},
			{"a snapshot's removal", errs.NotFound, func(s *Store, _ string) error { return s.DropSnapshot(ctx, name) }},
			{"a link to the console", errs.NotFound, func(s *Store, id string) error {
				return s.ReplaceSignIn(ctx, name, SignIn{Hash: id})
			}},
			{"a rotation", errs.Conflict, func(s *Store, id string) error {
				rotated, err := s.RotateToken(ctx, held, id+"rotated", then)
				if err == nil && !rotated {
					return errs.Conflict
				}
				return err
			}},
		} {
			if won := r.race(t, 4, prize.refusal, func(s *Store, i int) error { return prize.take(s, fmt.Sprint(name, "-", i)) }); won != 1 {
				t.Errorf("%d got %s", won, prize.what)
			}
		}
	})
}

func TestRivalsLeaveATokenItsLimitOfSignIns(t *testing.T) {
	eachRound(t, func(r rivals, name string) {
		r.race(t, 4, nil, func(s *Store, i int) error {
			return s.AddSignIn(t.Context(), SignIn{Hash: fmt.Sprint(name, "-", i)}, 1)
		})
		expectNone(t, r[0], `sign_ins WHERE hash > (SELECT MIN(hash) FROM sign_ins)`)
	})
}

func TestRivalsMakeOneChain(t *testing.T) {
	const writers = 6
	hash := func(r apiv1.AuditRecord) string { return fmt.Sprint(r.Prev, r.Actor) }
	eachRound(t, func(r rivals, name string) {
		chains := []string{name + "a", name + "b", name + "c"}
		r.race(t, writers, nil, func(s *Store, i int) (err error) {
			var records []apiv1.AuditRecord
			for k := range chains { // each in another order
				records = append(records, apiv1.AuditRecord{Chain: chains[(i+k)%len(chains)], Actor: fmt.Sprint(i)})
			}
			return s.AppendAudit(t.Context(), records, hash)
		})
		for _, chain := range chains {
			records, err := r[0].Audit(t.Context(), AuditQuery{Chain: chain}, 2*writers)
			if check(t, err); len(records) != writers || len(records[writers-1].Hash) != writers || records[writers-1].Seq != writers {
				t.Errorf("the chain is %+v", records)
			}
		}
	})
}

func TestNothingIsLeftInADeletedProject(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		for what, add := range map[string]func(s *Store, id string) error{
			"sandboxes": func(s *Store, id string) error {
				return s.AddSandbox(ctx, Sandbox{ID: id, ProjectID: id}, Operation{ID: id}, nil)
			},
			"volumes":        func(s *Store, id string) error { return s.AddVolume(ctx, Volume{ID: id, ProjectID: id}) },
			"project_tokens": func(s *Store, id string) error { return s.AddToken(ctx, tokenIn(id, id, ""), 1) },
			"webhooks":       func(s *Store, id string) error { return s.AddWebhook(ctx, Webhook{ID: id, ProjectID: id}, 1) },
			"secrets": func(s *Store, id string) error {
				_, err := s.SetSecret(ctx, Secret{ID: id, ProjectID: id}, true)
				return err
			},
		} {
			doomed := Project{ID: name + what, Name: name + what}
			check(t, r[0].AddProject(ctx, doomed))
			r.race(t, 2, errs.NotFound, func(s *Store, i int) error {
				if i == 0 {
					return add(s, doomed.ID)
				} else if err := s.RemoveProject(ctx, doomed); !errors.Is(err, errs.Conflict) {
					return err
				}
				return nil
			})
			expectNone(t, r[0], what+` WHERE project_id NOT IN (SELECT id FROM projects)`)
		}
	})
}

func expectNone(t *testing.T, s *Store, rows string) {
	t.Helper()
	var count int
	if err := s.db.QueryRowContext(t.Context(), `SELECT COUNT(*) FROM `+rows).Scan(&count); err != nil || count > 0 {
		t.Errorf("%d of %s, %v", count, rows, err)
	}
}

func TestNothingWaitsOnADeletedSandbox(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		last := Operation{ID: name, SandboxID: name, CompletedAt: then}
		check(t, r[0].AddSandbox(ctx, Sandbox{ID: name, ProjectID: DefaultProject}, last, nil))
		r.race(t, 7, errs.NotFound, func(s *Store, i int) error {
			switch op := (Operation{ID: fmt.Sprint(name, "-", i), SandboxID: name}); {
			case i == 0:
				return s.Advance(ctx, last, Condition{State: Deleted})
			case i%3 == 0:
				return s.AddOperation(ctx, op, nil)
			case i%3 == 1:
				return s.AddSnapshot(ctx, Snapshot{ID: op.ID, SandboxID: name}, op, nil, nil)
			default:
				return s.AddCommand(ctx, Command{ID: op.ID, SandboxID: name, State: CommandOpen}, nil)
			}
		})
		expectNone(t, r[0], `operations WHERE completed_at = 0`)
		expectNone(t, r[0], `commands WHERE state = 'open'`)
	})
}

func TestNoTokenOutlivesItsParent(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		parent := tokenIn(DefaultProject, name, "")
		check(t, r[0].AddToken(ctx, parent, 100))
		r.race(t, 4, errs.NotFound, func(s *Store, i int) error {
			if i == 0 {
				return s.RevokeToken(ctx, parent)
			}
			return s.AddToken(ctx, tokenIn(DefaultProject, fmt.Sprint(name, "-", i), parent.Lineage), 100)
		})
		expectNone(t, r[0], `project_tokens WHERE revoked_at = 0`)
	})
}

func TestASnapshotThatWasFoundUnusedGetsNoUser(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		check(t, errors.Join(r[0].AddSandbox(ctx, Sandbox{ID: name, ProjectID: DefaultProject}, Operation{ID: name}, nil),
			r[0].AddSnapshot(ctx, Snapshot{ID: name, SandboxID: name, Kept: true}, Operation{ID: name + "snapshot"}, nil, nil)))
		users, begin := make(chan error, 1), make(chan struct{})
		// The use has seen the snapshot, and commits as late as it may.
		go func() {
			users <- r[0].write(ctx, func(tx transaction) error {
				err := tx.requireSnapshot(name)
				close(begin)
				for i := 0; i < 20 && err == nil; i++ {
					err = tx.addOperation(Operation{ID: fmt.Sprint(name, "-", i), SnapshotID: name})
				}
				return err
			})
		}()
		<-begin
		check(t, r[1].DropSnapshot(ctx, name))
		unused, err := r[1].UnusedSnapshots(ctx)
		if check(t, errors.Join(err, <-users)); len(unused) > 0 {
			t.Errorf("%v would have been removed", unused)
		}
	})
}

func TestAWebhooksRemovalFailsNoChangeAndLeavesNoDelivery(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		check(t, r[0].AddWebhook(ctx, Webhook{ID: "wh", ProjectID: DefaultProject}, 1))
		announce(t, r[0], "a", "b")
		claimed := claimDue(t, r[0], name, then)
		r.race(t, 6, nil, func(s *Store, i int) error {
			switch {
			case i < len(claimed):
				return s.SettleDelivery(ctx, claimed[i], Delivery{State: apiv1.DeliverySucceeded})
			case i == len(claimed):
				return s.RemoveWebhook(ctx, "wh")
			default:
				return s.SetCondition(ctx, name, Condition{State: Paused}, pausing(name))
			}
		})
		expectNone(t, r[0], `webhook_deliveries`)
	})
}

func TestOneServerClaimsEachDelivery(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		check(t, r[0].AddWebhook(ctx, Webhook{ID: "wh", ProjectID: DefaultProject}, 1))
		announce(t, r[0], "a", "b", "c")
		due, err := r[0].DueDeliveries(ctx, "wh", then, 10)
		check(t, err)
		var won atomic.Int64
		r.race(t, len(due), nil, func(s *Store, i int) error {
			claimed, err := s.ClaimDeliveries(ctx, slices.Concat(due[i:], due[:i]), fmt.Sprint(name, i), then.Add(time.Minute))
			won.Add(int64(len(claimed)))
			return err
		})
		if check(t, r[0].RemoveWebhook(ctx, "wh")); won.Load() != 3 {
			t.Errorf("%d claims were won", won.Load())
		}
	})
}
