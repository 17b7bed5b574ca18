// Package depot keeps bundles of files in a cluster's bucket. The database says what is there, and nothing else is believed or deleted.
//
// Each file is one object, objects/<random name>, which holds its parcel stream after a header, encrypted if there is a key. Equal
// files share one. A name is never used twice, so no deletion can hit an object that has been sent again.
package depot

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/hutch-sandbox/hutch/internal/blob"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/keyed"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/store"
)

const (
	// maxSending bounds the memory of uploads, each of which holds a part.
	maxSending = 16
	sweepBatch = 100
)

// Depot is safe for concurrent use.
type Depot struct {
	store  *store.Store
	bucket blob.Bucket
	key    Key

	byDigest keyed.Mutex
	turns    chan struct{}
	due      chan struct{}
	// leftovers has, by the name of a draft or an object, what gives that up. The database was down when that was first tried.
	leftovers sync.Map
}

// New takes a nil key for no encryption.
func New(records *store.Store, bucket blob.Bucket, key Key) *Depot {
	return &Depot{store: records, bucket: bucket, key: key, turns: make(chan struct{}, maxSending), due: make(chan struct{}, 1)}
}

// Shipment is what a bundle is to have.
type Shipment struct {
	store.Contents
	// Open passes a file's stream to read. It is asked only for those that the bucket lacks, and may be nil if there should be none.
	Open func(f parcel.File, read func(io.Reader) error) error
}

// Save replaces some bundles, all or none, once the bucket has all their files. It checks each file that it sends, and sends none
// that the bucket has. So whoever knows a digest can come by its file, and no log or reply may show one.
func (d *Depot) Save(ctx context.Context, byName map[string]Shipment) (err error) {
	final := map[string]*store.Contents{}
	var drafts []string
	defer func() {
		for i := 0; i < len(drafts) && err != nil; i++ {
			d.giveUp(ctx, drafts[i], d.dropBundle)
		}
		d.SweepSoon()
	}()
	for name, s := range byName {
		draft := "draft/" + rand.Text()
		if err := parcel.Check(s.Files); err != nil {
			return err
		} else if err := d.store.DraftBundle(ctx, draft, s.Contents); err != nil {
			return err
		}
		final[name], final[draft], drafts = &s.Contents, nil, append(drafts, draft)
		for _, f := range s.Files {
			if err := d.ensure(ctx, f, s); err != nil {
				return err
			}
		}
	}
	return d.store.SetBundles(ctx, final)
}

type undo func(ctx context.Context, name string) error

// giveUp leaves it to the sweep if it fails. Other replicas clear up only after one that is gone.
func (d *Depot) giveUp(ctx context.Context, name string, by undo) {
	if by(context.WithoutCancel(ctx), name) != nil {
		d.leftovers.Store(name, by)
	}
}

func (d *Depot) dropBundle(ctx context.Context, name string) error {
	return d.store.SetBundles(ctx, map[string]*store.Contents{name: nil})
}

func (d *Depot) dropObject(ctx context.Context, name string) error {
	return d.store.EndObject(ctx, name, false)
}

// Copy gives a bundle the files of another.
func (d *Depot) Copy(ctx context.Context, to string, from store.Bundle) error {
	return d.Save(ctx, map[string]Shipment{to: {Contents: from.Contents}})
}

func (d *Depot) ensure(ctx context.Context, f parcel.File, s Shipment) error {
	unlock, err := d.byDigest.Lock(ctx, f.Digest)
	if err != nil {
		return err
	}
	defer unlock()
	found, err := d.store.ObjectOf(ctx, f.Digest)
	switch {
	case err == nil && (found.State == store.ObjectWhole || s.Open == nil):
		return nil
	case err != nil && !errors.Is(err, errs.NotFound):
		return err
	case s.Open == nil:
		return damaged(f)
	}
	select {
	case d.turns <- struct{}{}:
		defer func() { <-d.turns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return d.send(ctx, f, s)
}

func (d *Depot) send(ctx context.Context, f parcel.File, s Shipment) error {
	name := "objects/" + rand.Text()
	if err := d.store.BeginObject(ctx, name, f.Digest); err != nil {
		return err
	}
	from, to := io.Pipe()
	go func() {
		to.CloseWithError(d.key.seal(to, name, func(w io.Writer) error {
			return s.Open(f, func(stream io.Reader) error { return parcel.Copy(w, stream, f.Content) })
		}))
	}()
	err := d.bucket.Put(ctx, name, from)
	_ = from.Close()
	if err == nil {
		err = d.store.EndObject(context.WithoutCancel(ctx), name, true)
		if errors.Is(err, store.ErrEvicted) {
			_ = d.bucket.Delete(context.WithoutCancel(ctx), name) // its record may have been swept before it arrived
		}
	}
	if err != nil {
		d.giveUp(ctx, name, d.dropObject)
	}
	return err
}

// Fetch writes a file's stream, and then fails if that was not the file.
func (d *Depot) Fetch(ctx context.Context, to io.Writer, f parcel.File) error {
	object, err := d.store.ObjectOf(ctx, f.Digest)
	if errors.Is(err, errs.NotFound) {
		return damaged(f)
	} else if err != nil {
		return err
	}
	content, err := d.bucket.Get(ctx, object.Name)
	if err == nil {
		defer content.Close()
		err = d.key.open(content, object.Name, func(stream io.Reader) error { return parcel.Copy(to, stream, f.Content) })
	}
	if errors.Is(err, blob.ErrNotFound) || errors.Is(err, parcel.ErrDamaged) {
		return errors.Join(damaged(f).With("object", object.Name), d.store.SuspectObject(ctx, object.Name))
	}
	return err
}

func damaged(f parcel.File) *errs.Error {
	return errs.New(errs.Precondition, "the bucket's copy of %s is missing or altered: put that object back", f.Name).With("reason", "blob_damaged")
}

// SweepSoon is for when a bundle has been dropped.
func (d *Depot) SweepSoon() {
	select {
	case d.due <- struct{}{}:
	default:
	}
}

// Sweep deletes the objects that no bundle has, until ctx ends. It looks at least once in an interval.
func (d *Depot) Sweep(ctx context.Context, interval time.Duration, log *slog.Logger) {
	for ctx.Err() == nil {
		due := d.due
		if err := d.sweep(ctx); err != nil && ctx.Err() == nil {
			log.Warn("cannot delete from the bucket, and will try again", "error", err)
			due = nil
		}
		select {
		case <-ctx.Done():
		case <-due:
		case <-time.After(interval):
		}
	}
}

func (d *Depot) sweep(ctx context.Context) error {
	for name, by := range d.leftovers.Range {
		if err := by.(undo)(ctx, name.(string)); err != nil {
			return err
		}
		d.leftovers.Delete(name)
	}
	drafts, err := d.store.AbandonedDrafts(ctx)
	for i := 0; i < len(drafts) && err == nil; i++ {
		err = d.dropBundle(ctx, drafts[i])
	}
	for more := true; more && err == nil; {
		var unused []string
		unused, err = d.store.UnusedObjects(ctx, sweepBatch)
		for i := 0; i < len(unused) && err == nil; i++ {
			if err = d.bucket.Delete(ctx, unused[i]); err == nil {
				err = d.store.RemoveObject(ctx, unused[i])
			}
		}
		more = len(unused) == sweepBatch
	}
	return err
}
