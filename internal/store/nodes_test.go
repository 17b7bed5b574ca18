package store

import (
	"errors"
	"fmt"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/testhost/testpg"
)

func TestANodeThatReturnsKnowsWhatWasSeized(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		check(t, errors.Join(r[0].AddNode(ctx, Node{NodeState: NodeState{ID: name, Standing: Fenced}}), r[0].Place(ctx, Placement{ID: name, NodeID: name})))
		var told Placement
		seized := r.race(t, 2, ErrNodeReturned, func(s *Store, i int) (err error) {
			if i == 0 {
				return s.Seize(ctx, name, Placement{ID: name, NodeID: "other"})
			} else if _, _, err = s.AdmitNode(ctx, name, NodeDescription{}); err == nil {
				told, err = s.Placement(ctx, name)
			}
			return err
		}) == 2
		if seized != (told.NodeID == "other") {
			t.Errorf("seized is %t, and the node was told %v", seized, told)
		}
	})
}

func TestANodeIsRemovedOrGetsASandboxButNotBoth(t *testing.T) {
	ctx := t.Context()
	eachRound(t, func(r rivals, name string) {
		check(t, errors.Join(r[0].AddNode(ctx, Node{NodeState: NodeState{ID: name, Standing: Admitted}}), r[0].AddProject(ctx, Project{ID: name, Name: name}),
			r[0].AddSandbox(ctx, Sandbox{ID: name, ProjectID: name}, Operation{ID: name}, nil)))
		if won := r.race(t, 2, errNodeRemoved, func(s *Store, i int) error {
			if i == 0 {
				return s.Place(ctx, Placement{ID: name, NodeID: name, Holds: HoldsNewer})
			} else if err := s.RemoveNode(ctx, name); !errors.Is(err, errs.Conflict) {
				return err
			}
			return errNodeRemoved
		}); won != 1 {
			t.Errorf("%d of the two calls have succeeded", won)
		}
	})
}

func TestANodesStandings(t *testing.T) {
	s, ctx := filled(t), t.Context()
	check(t, errors.Join(s.AddNode(ctx, Node{NodeState: NodeState{ID: "node_1", Standing: Admitted}}), s.Place(ctx, Placement{ID: sandbox.ID, NodeID: "node_1"})))
	admit := func(wantLost bool, want NodeState) {
		t.Helper()
		if n, wasLost, err := s.AdmitNode(ctx, "node_1", NodeDescription{Name: "one"}); err != nil || wasLost != wantLost || n.NodeState != want {
			t.Fatalf("admitted as %v, %t, %v", n, wasLost, err)
		}
	}
	demote := func(epoch int64, from, to Standing, want bool) {
		t.Helper()
		if changed, err := s.DemoteNode(ctx, NodeState{ID: "node_1", Epoch: epoch, Standing: from}, to); err != nil || changed != want {
			t.Fatalf("from %s in epoch %d gave %t, %v", from, epoch, changed, err)
		}
	}
	check(t, s.SetDrain(ctx, "node_1", DrainByItself))
	admit(false, NodeState{"node_1", 1, Admitted, NoDrain})
	expect(t, "removing one with a sandbox", s.RemoveNode(ctx, "node_1"), errs.Conflict)
	demote(0, Admitted, Lost, false)
	demote(1, Admitted, Lost, true)
	expect(t, "removing a lost one", s.RemoveNode(ctx, "node_1"), errs.Conflict)
	expect(t, "seizing from a lost one", s.Seize(ctx, "node_1", Placement{ID: sandbox.ID}), ErrNodeReturned)
	check(t, errors.Join(s.SetDrain(ctx, "node_1", DrainByAdmin), s.SetDrain(ctx, "node_1", DrainByItself)))
	admit(true, NodeState{"node_1", 2, Admitted, DrainByAdmin})
	demote(1, Lost, Fenced, false)
	demote(2, Admitted, Fenced, true)
	check(t, errors.Join(s.RemoveNode(ctx, "node_1"), s.Seize(ctx, "node_1", Placement{ID: sandbox.ID})))
	_, _, err := s.AdmitNode(ctx, "node_1", NodeDescription{})
	expect(t, "admitting a removed one", err, errs.NotFound)
	expect(t, "giving it a sandbox", s.Place(ctx, Placement{ID: sandbox.ID, NodeID: "node_1", Holds: HoldsNewer}), errNodeRemoved)
}

func TestEachVisitsAllOnceAcrossBatches(t *testing.T) {
	s := open(t, testpg.Location(t))
	check(t, s.write(t.Context(), func(tx transaction) (err error) {
		for i := 0; i <= eachBatch && err == nil; i++ {
			err = tx.place(Placement{ID: fmt.Sprint(i), ProjectID: fmt.Sprint(min(i, 1))})
		}
		return err
	}))
	for project, want := range map[string]int{"0": 1, "1": eachBatch, AllProjects: eachBatch + 1, "2": 0} {
		seen, visits := map[string]bool{}, 0
		check(t, s.EachPlacement(t.Context(), project, func(p Placement) error {
			seen[p.ID], visits = true, visits+1
			return nil
		}))
		if len(seen) != want || visits != want {
			t.Errorf("project %s: %d visits to %d", project, visits, len(seen))
		}
	}
}
