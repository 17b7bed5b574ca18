package image

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hutch-sandbox/hutch/internal/document"
	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Cluster is where several stores keep their templates together. It knows layers by their digests.
type Cluster interface {
	// Records has the names, inputs and manifests, as a store's folder would.
	Records() document.Dated
	// KeepLayer makes one young, and reports whether the cluster has it.
	KeepLayer(ctx context.Context, digest string) bool
	SendLayer(ctx context.Context, digest, path string) error
	FetchLayer(ctx context.Context, digest, path string) error
	LayerBytes(digest string) int64
	// DropLayers removes those that are not needed, and have not been young since a time.
	DropLayers(ctx context.Context, needed map[string]bool, since time.Time) error
}

// In makes a store's folder a cache of a cluster's templates.
func (s *Store) In(c Cluster) *Store {
	return s.view(func(v *Store) { v.cluster, v.records = c, c.Records() })
}

// WithLayersIn returns the store with another folder of layers, each under its LayerFile.
func (s *Store) WithLayersIn(dir string) *Store { return s.view(func(v *Store) { v.layerDir = dir }) }

func (s *Store) fetchLayer(ctx context.Context, digest string) error {
	if s.cluster == nil || s.HasLayer(digest) {
		return nil
	} else if err := makeParent(s.layerPath(digest)); err != nil {
		return err
	}
	err := s.cluster.FetchLayer(ctx, digest, s.layerPath(digest))
	if errors.Is(err, errs.NotFound) {
		return missingLayer(digest)
	}
	return err
}

// Publish returns once the store's cluster, if it has one, has all of a template. That comes before a Tag.
func (s *Store) Publish(ctx context.Context, t Template) error {
	if s.cluster == nil {
		return nil
	}
	manifest, err := s.Manifest(t.Digest)
	for i := 0; i < len(t.Layers) && err == nil; i++ {
		err = s.PublishLayer(ctx, t.Layers[i])
	}
	if err != nil {
		return err
	}
	return document.Write(s.records, manifestName(t.Digest), manifest)
}

// PublishLayer needs a cluster. It sends nothing that this has, unless it may be damaged there.
func (s *Store) PublishLayer(ctx context.Context, digest string) error {
	if s.HasLayer(digest) {
		return s.cluster.SendLayer(ctx, digest, s.layerPath(digest))
	} else if !s.cluster.KeepLayer(ctx, digest) {
		return missingLayer(digest)
	}
	return nil
}

// CopyNames publishes some of another store's names, with all their templates, unless this one has changed them since.
func (s *Store) CopyNames(ctx context.Context, from *Store, wanted func(owner, name string) bool) error {
	owners, err := from.owners()
	for i := 0; i < len(owners) && err == nil; i++ {
		var theirs index
		theirs, err = from.Of(owners[i]).readIndex()
		for name, named := range theirs.Names {
			if err == nil && wanted(owners[i], name) {
				err = s.Of(owners[i]).copyName(ctx, from, name, named)
			}
		}
	}
	return err
}

func (s *Store) copyName(ctx context.Context, from *Store, name string, theirs history) error {
	isNews := func(known index) bool {
		ours, has := known.Names[name]
		return !has || theirs.UpdatedAt.After(ours.UpdatedAt)
	}
	if known, err := s.readIndex(); err != nil || !isNews(known) {
		return err
	}
	for _, digest := range theirs.Digests {
		if err := s.copyTemplate(ctx, from, digest); err != nil {
			return err
		}
	}
	return s.changeIndex(func(known index) (bool, error) {
		ours, merged := known.Names[name], theirs
		merged.Tags, merged.CreatedAt = map[string]string{}, cmp.Or(ours.CreatedAt, theirs.CreatedAt)
		maps.Copy(merged.Tags, ours.Tags)
		maps.Copy(merged.Tags, theirs.Tags)
		merged.Digests = append(slices.DeleteFunc(ours.Digests, func(d string) bool { return slices.Contains(theirs.Digests, d) }), theirs.Digests...)
		changed := isNews(known)
		known.Names[name] = merged
		return changed, nil
	})
}

// CopyTemplates publishes some of another store's, which need no name.
func (s *Store) CopyTemplates(ctx context.Context, from *Store, digests []string) (err error) {
	for i := 0; i < len(digests) && err == nil; i++ {
		err = s.copyTemplate(ctx, from, digests[i])
	}
	return err
}

func (s *Store) copyTemplate(ctx context.Context, from *Store, digest string) error {
	t, err := from.Get(digest)
	if err != nil {
		return err
	}
	manifest, err := from.Manifest(digest)
	inputs, inputsErr := from.Inputs(t)
	if err := cmp.Or(err, inputsErr); err != nil {
		return err
	} else if err := cmp.Or(s.KeepManifest(manifest), s.recordInputs(digest, inputs)); err != nil {
		return err
	}
	return s.WithLayersIn(from.layerDir).Publish(ctx, t)
}

// CollectInCluster removes the cluster's templates that have no name, are not in use, and were not published since a time. That grace
// stands in for the holds of other replicas.
func (s *Store) CollectInCluster(ctx context.Context, inUse []string, since time.Time) error {
	named, err := s.namedDigests()
	if err != nil {
		return err
	}
	young, err := s.publishedSince(since)
	if err != nil {
		return err
	}
	needed := map[string]bool{} // of templates and of layers
	for _, digest := range slices.Concat(named, inUse, young) {
		if needed[digest] {
			continue
		}
		t, err := s.Get(digest)
		if err != nil && !errors.Is(err, errs.NotFound) {
			return err
		}
		for _, part := range append(t.Layers, digest) {
			needed[part] = true
		}
	}
	for _, folder := range []string{"manifests", "inputs"} {
		old, err := s.cluster.Records().Before(folder, since)
		for i := 0; i < len(old) && err == nil; i++ {
			if !needed[digestIn(old[i])] {
				err = s.cluster.Records().RemoveBefore(folder+"/"+old[i], since)
			}
		}
		if err != nil {
			return err
		}
	}
	return s.cluster.DropLayers(ctx, needed, since)
}

func (s *Store) publishedSince(since time.Time) (digests []string, err error) {
	old, err := s.cluster.Records().Before("manifests", since)
	all, listErr := s.records.List("manifests")
	for _, name := range all {
		if _, isOld := slices.BinarySearch(old, name); !isOld {
			digests = append(digests, digestIn(name))
		}
	}
	return digests, cmp.Or(err, listErr)
}
