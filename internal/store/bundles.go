package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/parcel"
)

// Bundle is a list of files in the bucket. An object lasts for as long as any bundle has its digest.
type Bundle struct {
	Name string
	Contents
	UpdatedAt time.Time
}

// Contents are a bundle's. The JSON is a stored format.
type Contents struct {
	Files []parcel.File `json:"files"`
	// MemoryCPU is the processor that a machine's saved memory is for, if it has any.
	MemoryCPU string `json:"memory_cpu,omitempty"`
}

// Bytes is about what the files take of a disk.
func (c Contents) Bytes() (bytes int64) {
	for _, f := range c.Files {
		bytes += f.Bytes
	}
	return bytes
}

// ObjectState is how far an object of the bucket's has come.
type ObjectState string

// The states of an object.
const (
	objectSending ObjectState = "sending"
	ObjectWhole   ObjectState = "whole"
	// ObjectSuspect was once found missing or damaged. The next bundle with its digest sends another.
	ObjectSuspect ObjectState = "suspect"
	objectUnused  ObjectState = "unused"
)

// Object is the record of one, which is made before it and outlasts it.
type Object struct {
	Name  string
	State ObjectState
}

// Bundle returns one.
func (s *Store) Bundle(ctx context.Context, name string) (b Bundle, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT name, contents, updated_at FROM bundles WHERE name = $1`, name).Scan(&b.Name, document{&b.Contents}, moment{&b.UpdatedAt})
	return b, found(err, "bundle", name)
}

// DraftBundle keeps the objects of some files while others are sent. The draft goes with this replica.
func (s *Store) DraftBundle(ctx context.Context, name string, c Contents) error {
	return s.write(ctx, func(tx transaction) error { return tx.replaceBundles(map[string]*Contents{name: &c}, s.replica) })
}

// SetBundles replaces several at once, and removes those that are given as nil. Another bundle must have their files until it returns.
func (s *Store) SetBundles(ctx context.Context, bundles map[string]*Contents) error {
	return s.write(ctx, func(tx transaction) error { return tx.replaceBundles(bundles, "") })
}

func (tx transaction) dropBundles(names []string) error {
	gone := map[string]*Contents{}
	for _, name := range names {
		gone[name] = nil
	}
	return tx.replaceBundles(gone, "")
}

func (tx transaction) replaceBundles(bundles map[string]*Contents, replicaID string) error {
	if err := tx.lock(bundleLock, slices.Collect(maps.Keys(bundles))...); err != nil {
		return err
	}
	var before, after []string
	for name, c := range bundles {
		had, err := queryIn(tx.ctx, tx, oneText, `DELETE FROM bundle_digests WHERE bundle = $1 RETURNING digest`, name)
		if before = append(before, had...); err == nil {
			err = tx.exec(`DELETE FROM bundles WHERE name = $1`, name)
		}
		if err == nil && c != nil {
			err = tx.exec(`INSERT INTO bundles (name, replica_id, contents, updated_at) VALUES ($1, $2, $3, $4)`, name, replicaID, document{c}, moment{new(Now())})
			for i := 0; i < len(c.Files) && err == nil; i++ {
				after = append(after, c.Files[i].Digest)
				err = tx.exec(`INSERT INTO bundle_digests (bundle, digest) VALUES ($1, $2) ON CONFLICT DO NOTHING`, name, c.Files[i].Digest)
			}
		}
		if err != nil {
			return err
		}
	}
	// Whoever has a digest's lock last sees what the others have made of its uses.
	err := tx.lock(digestLock, slices.Concat(before, after)...)
	for i := 0; i < len(before) && err == nil; i++ {
		err = tx.exec(`UPDATE objects SET state = $2 WHERE digest = $1 AND state <> $3 AND NOT EXISTS (SELECT 1 FROM bundle_digests WHERE digest = $1)`,
			before[i], objectUnused, objectSending)
	}
	return err
}

// TouchBundle makes one young, and reports whether it exists.
func (s *Store) TouchBundle(ctx context.Context, name string) (exists bool, err error) {
	err = s.writeLocked(ctx, bundleLock, name, func(tx transaction) error {
		exists, err = tx.changes(`UPDATE bundles SET updated_at = $2 WHERE name = $1`, name, moment{new(Now())})
		return err
	})
	return exists, err
}

// OldBundles returns the names that start with a prefix, of those that have not changed since a time.
func (s *Store) OldBundles(ctx context.Context, prefix string, since time.Time) ([]string, error) {
	return query(ctx, s, oneText, `SELECT name FROM bundles WHERE name > $1 AND name < $2 AND updated_at < $3`, prefix, prefix+"~", moment{&since})
}

// DropIfOld removes a bundle unless that has changed since a time.
func (s *Store) DropIfOld(ctx context.Context, name string, since time.Time) error {
	return s.writeLocked(ctx, bundleLock, name, func(tx transaction) error {
		old, err := queryIn(tx.ctx, tx, oneText, `SELECT name FROM bundles WHERE name = $1 AND updated_at < $2`, name, moment{&since})
		return errors.Join(err, tx.dropBundles(old))
	})
}

// AbandonedDrafts returns the names of those whose replicas are gone.
func (s *Store) AbandonedDrafts(ctx context.Context) ([]string, error) {
	return query(ctx, s, oneText, `SELECT name FROM bundles WHERE replica_id <> '' AND replica_id NOT IN (SELECT id FROM replicas)`)
}

// ObjectOf returns the best that has a digest.
func (s *Store) ObjectOf(ctx context.Context, digest string) (o Object, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT name, state FROM objects WHERE digest = $1 AND state IN ($2, $3) ORDER BY state <> $2 LIMIT 1`,
		digest, ObjectWhole, ObjectSuspect).Scan(&o.Name, &o.State)
	return o, found(err, "object", digest)
}

// BeginObject records one that this replica is about to send, for a draft.
func (s *Store) BeginObject(ctx context.Context, name, digest string) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`INSERT INTO objects (name, digest, state, replica_id) VALUES ($1, $2, $3, $4)`, name, digest, objectSending, s.replica)
	})
}

// EndObject says whether all of one was sent. The draft must still be there.
func (s *Store) EndObject(ctx context.Context, name string, whole bool) error {
	return s.setObjectState(ctx, name, objectSending, map[bool]ObjectState{true: ObjectWhole, false: objectUnused}[whole])
}

// SuspectObject is for one that could not be read back.
func (s *Store) SuspectObject(ctx context.Context, name string) error {
	return s.setObjectState(ctx, name, ObjectWhole, ObjectSuspect)
}

func (s *Store) setObjectState(ctx context.Context, name string, from, to ObjectState) error {
	return s.write(ctx, func(tx transaction) error {
		return tx.exec(`UPDATE objects SET state = $3 WHERE name = $1 AND state = $2`, name, from, to)
	})
}

// UnusedObjects returns the names of some that are to be deleted. None of them can come to be used.
func (s *Store) UnusedObjects(ctx context.Context, limit int) ([]string, error) {
	return query(ctx, s, oneText, `SELECT name FROM objects WHERE state <> 'whole'
		AND (state = $1 OR state = $2 AND replica_id NOT IN (SELECT id FROM replicas)) LIMIT $3`, objectUnused, objectSending, limit)
}

// RemoveObject forgets one that has been deleted.
func (s *Store) RemoveObject(ctx context.Context, name string) error {
	return s.write(ctx, func(tx transaction) error { return tx.exec(`DELETE FROM objects WHERE name = $1`, name) })
}
