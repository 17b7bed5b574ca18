package store

import (
	"context"
	"errors"
	"fmt"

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

// tableToCopy has its name, and that and its columns as a statement takes them.
type tableToCopy struct{ name, quoted, columns string }

// tablesToCopy reads SQLite's own list, so a migration needs no change here. A table comes after those that it refers to.
func tablesToCopy(ctx context.Context, sqlite *Store) ([]tableToCopy, error) {
	return query(ctx, sqlite, func(t *tableToCopy) []any { return []any{&t.name, &t.quoted, &t.columns} },
		`SELECT t.name, format('"%w"', t.name), group_concat(format('"%w"', c.name)) FROM sqlite_master t, pragma_table_info(t.name) c
		WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' AND t.name <> $1 GROUP BY t.rowid ORDER BY t.rowid`, goose.DefaultTablename)
}

func (t tableToCopy) selectAll() string { return `SELECT ` + t.columns + ` FROM ` + t.quoted }

// empty removes the rows that a migration has put there.
func (tx transaction) empty(t tableToCopy) error { return tx.exec(`DELETE FROM ` + t.quoted) }

// copyRows inserts what a statement reads from the other kind of database, and returns the number of rows.
func (tx transaction) copyRows(t tableToCopy, from querier, statement string) (count int64, _ error) {
	rows, err := from.QueryContext(tx.ctx, statement)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return 0, err
	}
	row, targets := make([]any, len(columns)), make([]any, len(columns))
	for i := range row {
		targets[i] = &row[i]
	}
	copied := tx.inserter(t.quoted, t.columns)
	for ; rows.Next(); count++ {
		if err := rows.Scan(targets...); err != nil {
			return count, err
		}
		for i, value := range row {
			if number, is := value.(int64); is && columns[i].DatabaseTypeName() == "BOOLEAN" {
				row[i] = number != 0
			}
		}
		if err := copied.add(row); err != nil {
			return count, err
		}
	}
	return count, errors.Join(rows.Err(), copied.flush())
}

func (tx transaction) copyTables(from *Store) (map[string]int64, error) {
	tables, err := tablesToCopy(tx.ctx, from)
	if err != nil {
		return nil, err
	}
	rows := map[string]int64{}
	for _, table := range tables {
		if rows[table.name], err = tx.copyTable(from, table); err != nil {
			return nil, fmt.Errorf("copy %s: %w", table.name, err)
		}
	}
	return rows, nil
}

func (tx transaction) copyTable(from *Store, table tableToCopy) (here int64, _ error) {
	if err := tx.empty(table); err != nil {
		return 0, err
	}
	there, err := tx.copyRows(table, from.db, table.selectAll())
	if err != nil {
		return 0, err
	} else if err := tx.QueryRowContext(tx.ctx, `SELECT COUNT(*) FROM `+table.quoted).Scan(&here); err != nil {
		return 0, err
	} else if here != there {
		return 0, fmt.Errorf("it has %d rows, and its copy %d", there, here)
	}
	return here, tx.exec(`ANALYZE ` + table.quoted)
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
