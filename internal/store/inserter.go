package store

import (
	"strconv"
	"strings"
)

// One statement to PostgreSQL has about this much at most.
const (
	maxInsertValues    = 2000
	maxInsertTextBytes = 4 << 20
)

// inserter adds many rows to a table. It saves PostgreSQL a round trip for each, and gives SQLite one statement to prepare.
type inserter struct {
	tx             transaction
	table, columns string

	values          []any
	rows, textBytes int
	// statement is for statementRows.
	statement     string
	statementRows int
}

func (tx transaction) inserter(table, columns string) *inserter {
	return &inserter{tx: tx, table: table, columns: columns}
}

// add may keep a row until flush, so what its values point to must not change.
func (in *inserter) add(row []any) error {
	in.values, in.rows = append(in.values, row...), in.rows+1
	for _, value := range row {
		text, _ := value.(string)
		in.textBytes += len(text)
	}
	if in.tx.db.postgres != nil && len(in.values) < maxInsertValues && in.textBytes < maxInsertTextBytes {
		return nil
	}
	return in.flush()
}

func (in *inserter) flush() error {
	if in.rows == 0 {
		return nil
	} else if in.rows != in.statementRows {
		in.statement, in.statementRows = `INSERT INTO `+in.table+` (`+in.columns+`) VALUES `+placeholders(in.rows, len(in.values)/in.rows), in.rows
	}
	err := in.tx.exec(in.statement, in.values...)
	in.values, in.rows, in.textBytes = in.values[:0], 0, 0
	return err
}

func placeholders(rows, columns int) string {
	all, row := make([]string, rows), make([]string, columns)
	for i := range all {
		for k := range row {
			row[k] = `$` + strconv.Itoa(i*columns+k+1)
		}
		all[i] = `(` + strings.Join(row, `, `) + `)`
	}
	return strings.Join(all, `, `)
}
