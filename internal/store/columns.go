package store

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"strings"
	"time"
)

// startsWith is a condition. LIKE would take a _ for any character, and heeds case and backslashes only in PostgreSQL.
func startsWith(text, prefix string) string {
	return `substr(` + text + `, 1, length(` + prefix + `)) = ` + prefix
}

// moment is a time as a column.
type moment struct{ *time.Time }

func (m moment) Value() (driver.Value, error) {
	if m.IsZero() {
		return int64(0), nil
	}
	return m.UnixMicro(), nil
}

func (m moment) Scan(column any) error {
	var micros sql.NullInt64
	err := micros.Scan(column)
	if *m.Time = (time.Time{}); micros.Int64 != 0 {
		*m.Time = time.UnixMicro(micros.Int64).UTC()
	}
	return err
}

// document is a pointer to any value, as a column of JSON.
type document struct{ value any }

func (d document) Value() (driver.Value, error) {
	text, err := json.Marshal(d.value)
	return string(text), err
}

func (d document) Scan(column any) error {
	var text sql.NullString
	if err := text.Scan(column); err != nil {
		return err
	}
	decoder := json.NewDecoder(strings.NewReader(text.String))
	decoder.UseNumber() // a float would round large integers in metadata
	return decoder.Decode(d.value)
}
