package store

import (
	"errors"
	"reflect"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/runtime"
)

// These are stored from version 8 on.
var (
	volume = Volume{
		ID: "vol_1", ProjectID: project.ID, Name: "data", SizeMiB: 64, Runtime: runtime.Kind{Name: "qemu", Isolation: runtime.IsolationVM},
		Kept: true, CreatedAt: then,
	}
	carrier = Sandbox{ID: "sbx_carrier", ProjectID: project.ID, Settings: Settings{
		Volumes: []VolumeMount{{ID: volume.ID, Name: volume.Name, SizeMiB: volume.SizeMiB, Path: "/data", ReadOnly: true}}, Carrier: true,
	}}
)

func expectVolumeSamples(t *testing.T, s *Store) {
	t.Helper()
	gotVolumes, err1 := s.Volumes(t.Context(), project.ID, "", 2)
	gotCarrier, err2 := s.Sandbox(t.Context(), carrier.ID)
	check(t, errors.Join(err1, err2))
	if got, want := []any{gotVolumes, gotCarrier}, []any{[]Volume{volume}, carrier}; !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestAVolumeThatIsNotKeptStillHasItsNameAndItsProject(t *testing.T) {
	s, ctx, twin := filled(t), t.Context(), volume
	twin.ID = "vol_2"
	check(t, errors.Join(s.AddProject(ctx, project), s.AddVolume(ctx, volume), s.KeepVolume(ctx, volume.ID, false)))
	if _, err := s.Volume(ctx, project.ID, volume.Name); !errors.Is(err, errs.NotFound) {
		t.Errorf("looking for it gave %v", err)
	}
	for what, err := range map[string]error{"its name": s.AddVolume(ctx, twin), "its project": s.RemoveProject(ctx, project)} {
		if !errors.Is(err, errs.Conflict) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	check(t, errors.Join(s.RemoveVolume(ctx, volume.ID), s.AddVolume(ctx, twin)))
}
