package store

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/timing"
)

// These are stored from version 7 on.
var (
	snapshot = Snapshot{ID: "snap_1", ProjectID: project.ID, SandboxID: marked.ID, Label: "before", Settings: marked.Settings, Kept: true, CreatedAt: then}
	fork     = Operation{
		ID: "op_fork", ProjectID: project.ID, SandboxID: marked.ID, SnapshotID: snapshot.ID, Action: Fork, Options: OperationOptions{Copies: []string{"op_copy"}},
	}
	copied = NewSandbox{
		Sandbox{ID: "sbx_copy", ProjectID: project.ID, Settings: Settings{ParentID: marked.ID, FromSnapshot: snapshot.ID}},
		Operation{
			ID: "op_copy", ProjectID: project.ID, SandboxID: "sbx_copy", SnapshotID: snapshot.ID, Action: Create,
			Options: OperationOptions{After: fork.ID, NoPool: true, Idle: true, Restart: true},
			Outcome: Outcome{FromPool: true, Stages: []timing.Stage{{Name: "restore", Took: 5}}},
		},
	}
)

func addSnapshotSamples(t *testing.T, s *Store) {
	t.Helper()
	check(t, s.AddSnapshot(t.Context(), snapshot, fork, []NewSandbox{copied}, nil))
}

func expectSnapshotSamples(t *testing.T, s *Store) {
	t.Helper()
	gotSnapshots, err1 := s.Snapshots(t.Context(), project.ID, SnapshotFilter{SandboxID: marked.ID, Label: "before", BeforeID: "snap_2"}, 2)
	gotFork, err2 := s.Operation(t.Context(), fork.ID)
	gotCopy, err3 := s.Sandbox(t.Context(), copied.ID)
	gotCreate, err4 := s.Operation(t.Context(), copied.Create.ID)
	check(t, errors.Join(err1, err2, err3, err4))
	got := []any{gotSnapshots, gotFork, NewSandbox{gotCopy, gotCreate}}
	if want := []any{[]Snapshot{snapshot}, fork, copied}; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestADroppedSnapshotLastsForTheOperationsThatHaveItAndNoOthers(t *testing.T) {
	s, ctx := filled(t), t.Context()
	addAccessSamples(t, s)
	addSnapshotSamples(t, s)
	check(t, s.DropSnapshot(ctx, snapshot.ID))
	late := Operation{ID: "op_late", SandboxID: marked.ID, SnapshotID: snapshot.ID}
	for _, err := range []error{
		s.AddOperation(ctx, late, nil), s.AddSandbox(ctx, Sandbox{ID: "sbx_late", ProjectID: project.ID}, late, nil), s.DropSnapshot(ctx, snapshot.ID),
	} {
		if !errors.Is(err, errs.NotFound) {
			t.Errorf("a later use gave %v", err)
		}
	}
	for _, step := range []struct {
		ended  Operation
		unused []string
	}{{fork, nil}, {copied.Create, []string{snapshot.ID}}} {
		step.ended.CompletedAt = then
		check(t, s.Advance(ctx, step.ended, Condition{State: Running}))
		if unused, err := s.UnusedSnapshots(ctx); err != nil || !slices.Equal(unused, step.unused) {
			t.Errorf("after %s the unused ones are %v, %v", step.ended.ID, unused, err)
		}
	}
}
