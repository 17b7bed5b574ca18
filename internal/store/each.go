package store

import "context"

const eachBatch = 500

// each visits the records that page gives after an ID, until visit fails.
func each[Record any](page func(afterID string) ([]Record, error), idOf func(Record) string, visit func(Record) error) error {
	for after := ""; ; {
		records, err := page(after)
		for i := 0; i < len(records) && err == nil; i++ {
			after, err = idOf(records[i]), visit(records[i])
		}
		if err != nil || len(records) < eachBatch {
			return err
		}
	}
}

func eachOf[Record any](ctx context.Context, s *Store, selectAll, projectID string, columns func(*Record) []any, visit func(Record) error) error {
	condition := `project_id = $1`
	if projectID == AllProjects {
		condition = `$1 <> ''`
	}
	return each(func(afterID string) ([]Record, error) {
		return query(ctx, s, columns, selectAll+` WHERE `+condition+` AND id > $2 ORDER BY id LIMIT $3`, projectID, afterID, eachBatch)
	}, func(r Record) string { return *columns(&r)[0].(*string) }, visit)
}

// EachSandbox visits a project's, or AllProjects', until visit fails. So do the next four.
func (s *Store) EachSandbox(ctx context.Context, projectID string, visit func(Sandbox) error) error {
	return eachOf(ctx, s, `SELECT `+sandboxColumns+` FROM sandboxes`, projectID, (*Sandbox).columns, visit)
}

// EachSnapshot includes those that are not kept.
func (s *Store) EachSnapshot(ctx context.Context, projectID string, visit func(Snapshot) error) error {
	return eachOf(ctx, s, `SELECT `+snapshotColumns+` FROM snapshots`, projectID, (*Snapshot).columns, visit)
}

// EachVolume includes those that are not kept.
func (s *Store) EachVolume(ctx context.Context, projectID string, visit func(Volume) error) error {
	return eachOf(ctx, s, `SELECT `+volumeColumns+` FROM volumes`, projectID, (*Volume).columns, visit)
}

// EachPlacement includes snapshots'.
func (s *Store) EachPlacement(ctx context.Context, projectID string, visit func(Placement) error) error {
	return eachOf(ctx, s, `SELECT `+placementColumns+` FROM placements`, projectID, (*Placement).columns, visit)
}

// EachOpenCommand visits those that may still run.
func (s *Store) EachOpenCommand(ctx context.Context, projectID string, visit func(Command) error) error {
	return eachOf(ctx, s, `SELECT * FROM (SELECT `+commandColumns+` FROM commands WHERE state = 'open') c`, projectID, (*Command).columns, visit)
}

// HasFiles reports whether any record comes with some.
func (s *Store) HasFiles(ctx context.Context) (has bool, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM sandboxes) OR EXISTS (SELECT 1 FROM snapshots) OR EXISTS (SELECT 1 FROM volumes)`).Scan(&has)
	return has, err
}
