package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pressly/goose/v3"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

const moveAuditPage = 1000

// AuditVerifier checks whole chains.
type AuditVerifier interface {
	Add(apiv1.AuditRecord) error
	Finish() ([]apiv1.AuditHead, error)
}

// Destination says where all records are to be copied.
type Destination struct {
	URL string
	// Folder is the ID of the data folder that the database will belong to.
	Folder string
	Audit  AuditVerifier
	// BeforeCommit is called once the copy has been verified. If it is not, the database is as it was.
	BeforeCommit func() error
}

// MoveTo copies a SQLite database that nothing else writes to an empty PostgreSQL one, in one transaction, and returns the number
// of rows in each table. It does nothing, and returns none, if the folder has that database already.
func (s *Store) MoveTo(ctx context.Context, m Destination) (rows map[string]int64, err error) {
	err = setUpAlone(ctx, m.URL, func(tx transaction, found postgres.Contents) error {
		if found.Folder == m.Folder {
			return nil
		} else if !found.Empty {
			return errs.New(errs.Precondition, "it is not empty: give a new database")
		} else if err := tx.migrate(found, migrationFiles()); err != nil {
			return err
		}
		if rows, err = tx.copyTables(s); err != nil {
			return err
		} else if err := tx.verifyAudit(m.Audit); err != nil {
			return fmt.Errorf("the audit record does not verify, so nothing was moved: %w", err)
		} else if _, err := postgres.Claim(ctx, tx.Tx, m.Folder); err != nil {
			return err
		}
		return m.BeforeCommit()
	})
	return rows, err
}

// copyTables takes the tables and their columns from SQLite's own list, so a migration needs no change here.
func (tx transaction) copyTables(from *Store) (map[string]int64, error) {
	tables, err := query(tx.ctx, from, func(name *string) []any { return []any{name} },
		`SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*' AND name <> $1 ORDER BY rowid`, goose.DefaultTablename)
	if err != nil {
		return nil, err
	}
	rows := map[string]int64{}
	for _, name := range tables {
		table := quoted(name)
		// A migration may have put rows there, as it did in SQLite.
		if err := errors.Join(tx.exec(`DELETE FROM `+table), tx.copyRows(from, table)); err != nil {
			return nil, fmt.Errorf("copy %s: %w", name, err)
		}
		var there, here int64
		count := `SELECT COUNT(*) FROM ` + table
		if err := errors.Join(from.db.QueryRowContext(tx.ctx, count).Scan(&there), tx.QueryRowContext(tx.ctx, count).Scan(&here)); err != nil {
			return nil, err
		} else if here != there {
			return nil, fmt.Errorf("%s has %d rows, and its copy %d", name, there, here)
		} else if err := tx.exec(`ANALYZE ` + table); err != nil {
			return nil, err
		}
		rows[name] = here
	}
	return rows, nil
}

func quoted(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (tx transaction) copyRows(from *Store, table string) error {
	rows, err := from.db.QueryContext(tx.ctx, `SELECT * FROM `+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	names, row, targets := make([]string, len(columns)), make([]any, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		names[i], targets[i] = quoted(column.Name()), &row[i]
	}
	copied := tx.inserter(table, strings.Join(names, `, `))
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range row {
			if number, is := value.(int64); is && columns[i].DatabaseTypeName() == "BOOLEAN" {
				row[i] = number != 0
			}
		}
		if err := copied.add(row); err != nil {
			return err
		}
	}
	return errors.Join(rows.Err(), copied.flush())
}

func (tx transaction) verifyAudit(verifier AuditVerifier) error {
	for last := (apiv1.AuditRecord{}); ; {
		page, err := queryIn(tx.ctx, tx.Tx, auditColumnsOf,
			`SELECT `+auditColumns+` FROM audit WHERE (chain, seq) > ($1, $2) ORDER BY chain, seq LIMIT $3`, last.Chain, last.Seq, moveAuditPage)
		if err != nil {
			return err
		} else if len(page) == 0 {
			_, err := verifier.Finish()
			return err
		}
		for _, last = range page {
			if err := verifier.Add(last); err != nil {
				return err
			}
		}
	}
}
