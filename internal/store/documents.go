package store

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"path"
	"time"
)

var never = time.Unix(1<<40, 0)

// Documents are a document.Set in the database.
type Documents struct {
	store *Store
	root  string
}

// Documents returns those below a folder's name.
func (s *Store) Documents(root string) Documents { return Documents{s, root} }

func (d Documents) split(name string) (folder, last string) {
	return path.Split(path.Join(d.root, name))
}

const selectDocument = `SELECT content FROM documents WHERE folder = $1 AND name = $2`

func scanDocument(row *sql.Row) ([]byte, error) {
	var content string
	if err := row.Scan(&content); errors.Is(err, sql.ErrNoRows) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, err
	}
	return []byte(content), nil
}

// Read implements document.Set.
func (d Documents) Read(name string) ([]byte, error) {
	folder, last := d.split(name)
	return scanDocument(d.store.db.QueryRowContext(context.Background(), selectDocument, folder, last))
}

// Change implements document.Set.
func (d Documents) Change(name string, edit func([]byte) ([]byte, error)) error {
	folder, last := d.split(name)
	return d.store.writeLocked(context.Background(), documentLock, folder+last, func(tx transaction) error {
		old, err := scanDocument(tx.QueryRowContext(tx.ctx, selectDocument, folder, last))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		content, err := edit(old)
		if err != nil || content == nil {
			return err
		}
		return tx.exec(`INSERT INTO documents (folder, name, content, updated_at) VALUES ($1, $2, $3, $4)
			ON CONFLICT (folder, name) DO UPDATE SET content = $3, updated_at = $4`, folder, last, string(content), moment{new(Now())})
	})
}

// Remove implements document.Set.
func (d Documents) Remove(name string) error { return d.RemoveBefore(name, never) }

// RemoveBefore implements document.Dated.
func (d Documents) RemoveBefore(name string, t time.Time) error {
	folder, last := d.split(name)
	return d.store.writeLocked(context.Background(), documentLock, folder+last, func(tx transaction) error {
		return tx.exec(`DELETE FROM documents WHERE folder = $1 AND name = $2 AND updated_at < $3`, folder, last, moment{&t})
	})
}

// List implements document.Set.
func (d Documents) List(folder string) ([]string, error) { return d.Before(folder, never) }

// Before implements document.Dated.
func (d Documents) Before(folder string, t time.Time) ([]string, error) {
	return query(context.Background(), d.store, oneText, `SELECT name FROM documents WHERE folder = $1 AND updated_at < $2 ORDER BY name`,
		path.Join(d.root, folder)+"/", moment{&t})
}

// WrittenAt implements document.Dated.
func (d Documents) WrittenAt(name string) (t time.Time) {
	folder, last := d.split(name)
	_ = d.store.db.QueryRowContext(context.Background(), `SELECT updated_at FROM documents WHERE folder = $1 AND name = $2`, folder, last).Scan(moment{&t})
	return t
}

func oneText(text *string) []any { return []any{text} }
