package store

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"

	"modernc.org/sqlite"
)

const exportPageRows = "500"

// Format is the version of the tables that Open leaves.
func Format() int {
	return len(migrationFiles())
}

// Inventory has the IDs of the records that come with files.
type Inventory struct{ Sandboxes, Snapshots, Volumes []string }

// CopyTo writes all records, as of one moment, to a new SQLite file, also from PostgreSQL. Writers go on meanwhile. It calls
// fixed as soon as that moment has passed, which is before the slow part.
func (s *Store) CopyTo(ctx context.Context, path string, fixed func(Inventory)) (err error) {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A connection that is still in its transaction must not go back to the pool.
	ctx = context.WithoutCancel(ctx)
	begin, copyAll := `BEGIN DEFERRED`, copyPages
	if s.db.postgres != nil {
		begin, copyAll = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`, export
	}
	if _, err := conn.ExecContext(ctx, begin); err != nil {
		return err
	}
	defer func() {
		_, endErr := conn.ExecContext(ctx, `ROLLBACK`)
		err = errors.Join(err, endErr)
	}()
	var inventory Inventory
	if err := errors.Join(
		listIDs(ctx, conn, `SELECT id FROM sandboxes`, &inventory.Sandboxes),
		listIDs(ctx, conn, `SELECT id FROM snapshots`, &inventory.Snapshots),
		listIDs(ctx, conn, `SELECT id FROM volumes WHERE kept`, &inventory.Volumes),
	); err != nil {
		return err
	}
	fixed(inventory)
	return copyAll(ctx, conn, path)
}

func listIDs(ctx context.Context, conn *sql.Conn, statement string, ids *[]string) (err error) {
	*ids, err = queryIn(ctx, conn, func(id *string) []any { return []any{id} }, statement)
	return err
}

// copyPages uses SQLite's backup calls, which unlike VACUUM INTO work within a transaction.
func copyPages(_ context.Context, from *sql.Conn, path string) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return from.Raw(func(driver any) error {
		backup, err := driver.(interface {
			NewBackup(string) (*sqlite.Backup, error)
		}).NewBackup((&url.URL{Scheme: "file", Path: path}).String())
		if err != nil {
			return err
		}
		_, err = backup.Step(-1)
		return errors.Join(err, backup.Finish())
	})
}

// export copies PostgreSQL's rows.
func export(ctx context.Context, from *sql.Conn, path string) error {
	to, err := Open(ctx, path)
	if err != nil {
		return err
	}
	tables, err := tablesToCopy(ctx, to)
	for i := 0; i < len(tables) && err == nil; i++ {
		err = to.write(ctx, func(tx transaction) error { return tx.importTable(from, tables[i]) })
	}
	return errors.Join(err, to.Close())
}

func (tx transaction) importTable(from *sql.Conn, table tableToCopy) error {
	cursor := `all_` + table.name
	_, err := from.ExecContext(tx.ctx, `DECLARE `+cursor+` CURSOR FOR `+table.selectAll())
	err = errors.Join(err, tx.empty(table))
	for copied := int64(1); copied > 0 && err == nil; {
		copied, err = tx.copyRows(table, from, `FETCH `+exportPageRows+` FROM `+cursor)
	}
	return err
}
