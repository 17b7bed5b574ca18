package store

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestACopyLacksWhatIsWrittenAfterItsMoment(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	s, err := Open(ctx, filepath.Join(dir, "db"))
	check(t, err)
	defer s.Close()
	add := func(id string) error {
		return errors.Join(s.AddVolume(ctx, Volume{ID: id, Name: id, ProjectID: DefaultProject}), s.KeepVolume(ctx, id, true))
	}
	check(t, add("before"))
	path := filepath.Join(dir, "a copy?#%")
	check(t, s.CopyTo(ctx, path, func(found Inventory) {
		if err := add("after"); err != nil || !slices.Equal(found.Volumes, []string{"before"}) {
			t.Errorf("got %+v, %v", found, err)
		}
	}))
	copied, err := Open(ctx, path)
	check(t, err)
	defer copied.Close()
	_, err = copied.Volume(ctx, DefaultProject, "before")
	check(t, err)
	if _, err := copied.Volume(ctx, DefaultProject, "after"); !errors.Is(err, errs.NotFound) {
		t.Errorf("got %v", err)
	}
}
