package store

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

func TestACopyLacksWhatIsWrittenAfterItsMoment(t *testing.T) {
	s, ctx, dir := filled(t), t.Context(), t.TempDir()
	addNetworkSamples(t, s)
	addAccessSamples(t, s)
	addSnapshotSamples(t, s)
	addWebhookSamples(t, s)
	many := slices.Repeat([]apiv1.AuditRecord{{Chain: "many", Actor: "\x00\xff"}}, 501)
	check(t, s.AppendAudit(ctx, many, func(apiv1.AuditRecord) string { return "" }))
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
	copied := open(t, path)
	expectSamples(t, copied)
	expectNetworkSamples(t, copied)
	expectAccessSamples(t, copied)
	expectSnapshotSamples(t, copied)
	expectWebhookSamples(t, copied)
	if got, err := copied.Audit(ctx, AuditQuery{Chain: "many", Actor: many[0].Actor}, len(many)); err != nil || len(got) != len(many) {
		t.Errorf("%d of the odd records, %v", len(got), err)
	}
	_, err := copied.Volume(ctx, DefaultProject, "before")
	check(t, err)
	if _, err := copied.Volume(ctx, DefaultProject, "after"); !errors.Is(err, errs.NotFound) {
		t.Errorf("got %v", err)
	}
}
