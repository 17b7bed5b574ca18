package depot

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/store"
)

func (s site) images(d *Depot) *image.Store { return image.NewStore(s.TempDir()).In(Templates{d}) }

// publish adds a template with a layer for each file's name, and tags it unless the reference is "".
func (s site) publish(images *image.Store, reference string, files ...string) image.Template {
	var layers []string
	for _, name := range files {
		var layer bytes.Buffer
		w := tar.NewWriter(&layer)
		check(s.T, errors.Join(w.WriteHeader(&tar.Header{Name: name, Mode: 0o644}), w.Close()))
		layers = append(layers, must(images.AddLayer(s.Context(), &layer)))
	}
	template := must(images.Add(layers, image.Config{}, image.Input{Kind: image.InputArchive, Digest: layers[0]}))
	if check(s.T, images.Publish(s.Context(), template)); reference != "" {
		check(s.T, images.Tag(reference, template.Digest))
	}
	return template
}

// readWhole uses a store that has nothing cached.
func (s site) readWhole(d *Depot, digest string) error {
	images := s.images(d)
	template, err := images.Get(digest)
	for _, layer := range template.Layers {
		err = errors.Join(err, images.ReadLayer(s.Context(), layer, func(r io.Reader) error {
			_, err := tar.NewReader(r).Next()
			return err
		}))
	}
	if err == nil && len(must(images.Inputs(template))) != 1 {
		return errors.New("its inputs are lost")
	}
	return err
}

func TestStoresInAClusterShareTemplates(t *testing.T) {
	s := newSite(t, keys["encrypted"])
	one, two := s.replica("one"), s.replica("two")
	here, there := s.images(one), s.images(two)
	template := s.publish(here.Of("shop"), "app", "lower", "upper")
	if _, err := there.Resolve("app"); !errors.Is(err, errs.NotFound) || must(there.Of("shop").Resolve("app")).Digest != template.Digest {
		t.Errorf("another owner gave %v, or the name differs", err)
	} else if there.LayerBytes(template.Layers[0]) == 0 || there.StoredAt(template.Digest).IsZero() {
		t.Error("the template has no size or no age there")
	}
	derived := must(there.Add(template.Layers[:1], image.Config{}))
	check(t, errors.Join(there.Publish(t.Context(), derived), there.Tag("derived", derived.Digest), s.readWhole(two, template.Digest)))
	if s.expectAfterSweep(one, 2); must(here.Resolve("derived")).Digest != derived.Digest {
		t.Error("the derived template differs")
	}
	check(t, os.Truncate(s.objects()[0], 20))
	if err := s.readWhole(two, template.Digest); err == nil || errs.From(err).Detail("reason") != "blob_damaged" {
		t.Errorf("a damaged layer gave %v", err)
	}
	check(t, errors.Join(here.Publish(t.Context(), template), s.readWhole(two, template.Digest)))
}

func TestCopyNamesTakesWhatIsWantedAndNewer(t *testing.T) {
	s := newSite(t, nil)
	d, folder := s.replica("one"), image.NewStore(t.TempDir())
	cluster := s.images(d)
	s.publish(folder, "changed", "stale")
	s.publish(folder, "private", "private")
	want := map[string]image.Template{
		"base:own": s.publish(cluster, "base:own", "own"), "changed": s.publish(cluster, "changed", "fresh"), "base": s.publish(folder, "base", "base"),
	}
	owned := s.publish(folder.Of("shop"), "app", "base")
	for range 2 {
		check(t, cluster.CopyNames(t.Context(), folder, func(_, name string) bool { return name != "private" }))
	}
	for reference, template := range want {
		if check(t, s.readWhole(d, template.Digest)); must(cluster.Resolve(reference)).Digest != template.Digest {
			t.Errorf("%s is another template", reference)
		}
	}
	if names := must(cluster.Names()); len(names) != 2 || len(names[0].Versions) != 2 || must(cluster.Of("shop").Resolve("app")).Digest != owned.Digest {
		t.Errorf("the names are %v, or the owner's differs", names)
	}
	s.expectAfterSweep(d, 3)
}

func TestCollectionInAClusterKeepsWhatIsNamedInUseOrYoung(t *testing.T) {
	s := newSite(t, nil)
	d := s.replica("one")
	images := s.images(d)
	garbage, inUse, again := s.publish(images, "", "shared", "garbage"), s.publish(images, "", "in use"), s.publish(images, "", "again")
	kept := []image.Template{inUse, again, s.publish(images.Of("shop"), "app", "shared", "named")}
	since := store.Now().Add(time.Microsecond)
	time.Sleep(time.Until(since))
	kept = append(kept, s.publish(images, "", "young"))
	check(t, images.Publish(t.Context(), again))
	check(t, s.images(d).CollectInCluster(t.Context(), []string{inUse.Digest}, since))
	s.expectAfterSweep(d, 5)
	for i, template := range kept {
		if err := s.readWhole(d, template.Digest); err != nil {
			t.Errorf("template %d: %v", i, err)
		}
	}
	if _, err := s.images(d).Get(garbage.Digest); !errors.Is(err, errs.NotFound) || len(must(images.Inputs(garbage))) > 0 {
		t.Errorf("the garbage gave %v, or still has inputs", err)
	}
}
