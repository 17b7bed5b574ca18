package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const maxSnapshots = 16

type snapshotArguments struct {
	Name string `json:"name" jsonschema:"The snapshot's, such as before-upgrade."`
}

func (m *machine) snapshotNames() []string {
	m.snapshotsMu.Lock()
	defer m.snapshotsMu.Unlock()
	return slices.Sorted(maps.Keys(m.snapshots))
}

func takeSnapshot(ctx context.Context, s sandbox, a snapshotArguments) (reply, error) {
	s.snapshotsMu.Lock()
	defer s.snapshotsMu.Unlock()
	replaced := s.snapshots[a.Name]
	if a.Name == "" {
		return reply{}, errors.New("name is empty")
	} else if replaced == "" && len(s.snapshots) >= maxSnapshots {
		return reply{}, fmt.Errorf("there are %d snapshots, which is the limit: replace one of %q", maxSnapshots, slices.Sorted(maps.Keys(s.snapshots)))
	}
	// The server would finish it anyway, and it must be counted.
	ctx, release := lingering(ctx)
	defer release()
	taken, err := s.api.CreateSnapshot(ctx, s.id, apiv1.CreateSnapshotRequest{Label: a.Name, DeleteWithSandbox: true})
	if err != nil {
		return reply{}, err
	}
	s.snapshots[a.Name] = taken.ID
	if replaced != "" {
		_ = s.api.DeleteSnapshot(ctx, replaced) // at the latest it goes with the sandbox
	}
	return say("Saved the snapshot %q.", a.Name), nil
}

func rollBack(ctx context.Context, s sandbox, a snapshotArguments) (reply, error) {
	s.snapshotsMu.Lock()
	id := s.snapshots[a.Name]
	s.snapshotsMu.Unlock()
	if id == "" {
		return reply{}, fmt.Errorf("there is no snapshot %q: the names are %q", a.Name, s.snapshotNames())
	} else if err := s.api.Rollback(ctx, s.id, apiv1.RollbackRequest{SnapshotName: id, AutoRestart: true}); err != nil {
		return reply{}, err
	}
	return say("The sandbox is as it was at %q.", a.Name), nil
}
