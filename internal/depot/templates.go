package depot

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/parcel"
	"github.com/hutch-sandbox/hutch/internal/store"
)

// Kind says what a bundle is of. Each has the files of one thing.
type Kind string

// The kinds.
const (
	Layer    Kind = "layer"
	Sandbox  Kind = "sandbox"
	Snapshot Kind = "snapshot"
	Volume   Kind = "volume"
)

// Bundle names that of the thing with an ID, or of the layer with a digest.
func (k Kind) Bundle(id string) string { return string(k) + "/" + id }

// ShipFolder is for files that this process can read. pathOf says where each is.
func ShipFolder(ctx context.Context, c store.Contents, pathOf func(name string) string) Shipment {
	return Shipment{c, func(f parcel.File, read func(io.Reader) error) error {
		return piped(func(w io.Writer) error { return parcel.Pack(ctx, w, pathOf(f.Name)) }, read)
	}}
}

// piped gives read any failure of write's.
func piped(write func(io.Writer) error, read func(io.Reader) error) error {
	from, to := io.Pipe()
	defer from.Close()
	go func() { to.CloseWithError(write(to)) }()
	return read(from)
}

// Templates is the depot as an image.Cluster.
type Templates struct{ *Depot }

// Records implements image.Cluster.
func (t Templates) Records() document.Dated { return t.store.Documents("templates") }

// KeepLayer implements image.Cluster.
func (t Templates) KeepLayer(ctx context.Context, digest string) bool {
	exists, _ := t.store.TouchBundle(ctx, Layer.Bundle(digest)) // in doubt it is made again
	return exists
}

// SendLayer implements image.Cluster.
func (t Templates) SendLayer(ctx context.Context, digest, path string) error {
	if kept, err := t.store.Bundle(ctx, Layer.Bundle(digest)); err == nil {
		if object, _ := t.store.ObjectOf(ctx, kept.Files[0].Digest); object.State == store.ObjectWhole && t.KeepLayer(ctx, digest) {
			return nil
		}
	}
	f, err := new(parcel.Surveyor).Describe(ctx, path, string(Layer))
	if err != nil {
		return err
	}
	return t.Save(ctx, map[string]Shipment{
		Layer.Bundle(digest): ShipFolder(ctx, store.Contents{Files: []parcel.File{f}}, func(string) string { return path }),
	})
}

// FetchLayer implements image.Cluster.
func (t Templates) FetchLayer(ctx context.Context, digest, path string) error {
	kept, err := t.store.Bundle(ctx, Layer.Bundle(digest))
	if err != nil {
		return err
	}
	f := kept.Files[0]
	return piped(func(w io.Writer) error { return t.Fetch(ctx, w, f) }, func(r io.Reader) error { return parcel.Unpack(r, path, f) })
}

// LayerBytes implements image.Cluster.
func (t Templates) LayerBytes(digest string) int64 {
	kept, _ := t.store.Bundle(context.Background(), Layer.Bundle(digest)) // one that is missing takes none
	return kept.Bytes()
}

// DropLayers implements image.Cluster.
func (t Templates) DropLayers(ctx context.Context, needed map[string]bool, since time.Time) error {
	defer t.SweepSoon()
	old, err := t.store.OldBundles(ctx, Layer.Bundle(""), since)
	for i := 0; i < len(old) && err == nil; i++ {
		if !needed[strings.TrimPrefix(old[i], Layer.Bundle(""))] {
			err = t.store.DropIfOld(ctx, old[i], since)
		}
	}
	return err
}
