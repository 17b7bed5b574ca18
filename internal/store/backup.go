package store

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"

	"modernc.org/sqlite"
)

// Format is the version of the tables that Open leaves.
func Format() int {
	names, _ := fs.Glob(migrations, "migrations/*.sql") // the pattern is constant
	return len(names)
}

// Inventory has the IDs of the records that come with files.
type Inventory struct{ Sandboxes, Snapshots, Volumes []string }

// CopyTo writes all records, as of one moment, to a new SQLite file. Writers go on meanwhile. It calls fixed as soon as that
// moment has passed, which is before the slow part.
func (s *Store) CopyTo(ctx context.Context, path string, fixed func(Inventory)) (err error) {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A connection that is still in its transaction must not go back to the pool.
	ctx = context.WithoutCancel(ctx)
	if _, err := conn.ExecContext(ctx, `BEGIN DEFERRED`); err != nil {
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
	return conn.Raw(func(driver any) error { return copyPages(driver, path) })
}

func listIDs(ctx context.Context, conn *sql.Conn, statement string, ids *[]string) error {
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return err
		}
		*ids = append(*ids, id)
	}
	return rows.Err()
}

// copyPages uses SQLite's backup calls, which unlike VACUUM INTO work within a transaction.
func copyPages(driver any, path string) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	backup, err := driver.(interface {
		NewBackup(string) (*sqlite.Backup, error)
	}).NewBackup((&url.URL{Scheme: "file", Path: path}).String())
	if err != nil {
		return err
	}
	_, err = backup.Step(-1)
	return errors.Join(err, backup.Finish())
}
