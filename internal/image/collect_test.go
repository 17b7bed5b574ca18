package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func allow(string, string, bool) error { return nil }

// fakeTemplate stores one whose layers, and root image, are only files of the right names.
func fakeTemplate(t testing.TB, s *Store, layers ...string) Template {
	for i, layer := range layers {
		layers[i] = digestOf([]byte(layer))
		writeFile(t, s.layerPath(layers[i]), layer)
	}
	template := must(s.Add(layers, Config{}, Input{Kind: InputArchive, Digest: digestOf(nil)}))
	writeFile(t, s.imagePath(template), "image")
	return template
}

func collect(t testing.TB, s *Store, c Collection) Garbage {
	garbage := must(s.Collect(t.Context(), c))
	garbage.Free()
	return garbage
}

func TestUntag(t *testing.T) {
	// base has the tags latest and v1 on one digest, and had another before.
	for reference, want := range map[string]string{
		"base":                        "lost 2 of",
		"base:v1":                     "lost 0 of base [latest] []",
		"base@sha256:" + bareHex[:12]: "lost 1 of base [latest v1]",
		"base@sha256:" + fullHex:      "lost 1 of base []",
	} {
		s := goldenStore(t)
		refusal := errors.New("in use")
		_, err := s.Untag(reference, func(string, string, bool) error { return refusal })
		if reference == "base:v1" {
			s = goldenStore(t)
		} else if !errors.Is(err, refusal) || string(must(os.ReadFile(s.indexPath()))) != goldenTags {
			t.Errorf("%s: a veto gave %v, or let the names change", reference, err)
		}
		got := fmt.Sprintf("lost %d of", len(must(s.Untag(reference, allow))))
		for _, name := range must(s.Names()) {
			got += " " + name.Name
			for _, version := range name.Versions {
				got += fmt.Sprint(" ", version.Tags)
			}
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", reference, got, want)
		}
		_, err = s.Untag(reference, allow)
		wantError(t, err, errs.NotFound, "not found")
	}
}

func TestDropUntagged(t *testing.T) {
	s := goldenStore(t)
	check(t, s.DropUntagged(func(string, string, bool) error { return errs.Conflict }))
	must(s.Resolve("base@sha256:" + bareHex))
	check(t, s.DropUntagged(allow))
	if got := must(s.Lookup("base")).Versions; len(got) != 1 || got[0].Digest != "sha256:"+fullHex {
		t.Errorf("got %+v", got)
	}
}

func TestCollectionSparesTheYoungButNotTheRemoved(t *testing.T) {
	s := NewStore(t.TempDir())
	named, used, cached := fakeTemplate(t, s, "base"), fakeTemplate(t, s, "base", "used"), fakeTemplate(t, s, "base", "cached")
	removed, step := fakeTemplate(t, s, "base", "step", "last"), fakeTemplate(t, s, "base", "step")
	check(t, s.Tag("named", named.Digest))
	writeFile(t, strings.Replace(s.imagePath(named), fmt.Sprint(".v", imageFormat), ".v1", 1), "stale")

	c := Collection{InUse: []string{used.Digest}, Grace: time.Hour, Removed: []string{removed.Digest}}
	if g := collect(t, s, c); g.Templates != 2 || g.Layers != 2 || !g.Kept[cached.Digest] || g.Kept[step.Digest] {
		t.Errorf("got %+v", g)
	}
	s.now = func() time.Time { return time.Now().Add(2 * time.Hour) }
	if g := collect(t, s, c); g.Templates != 1 || g.Layers != 1 || !g.Kept[named.Digest] || !g.Kept[used.Digest] {
		t.Errorf("later, got %+v", g)
	}
	if left := stored(t, s); len(left) != 2*4+1 {
		t.Errorf("the store holds %v", left)
	}
}

func TestADamagedTemplateStopsCollection(t *testing.T) {
	s := goldenStore(t)
	writeFile(t, s.manifestPath(fullHex), "damaged")
	writeFile(t, s.manifestPath(bareHex), "damaged")
	_, err := s.Collect(t.Context(), Collection{})
	wantError(t, err, errs.Precondition, "damaged")
	if !s.HasLayer("sha256:" + layerHex) {
		t.Error("its layer is gone")
	}
}

func TestAnImageInUseIsNotRemoved(t *testing.T) {
	s := NewStore(t.TempDir())
	template := fakeTemplate(t, s)
	check(t, s.UseRootImage(t.Context(), template, func(path string) error {
		collect(t, s, Collection{})
		return errors.Join(s.RemoveRootImage(path), os.Link(path, filepath.Join(s.dir, "link")))
	}))
	if check(t, s.RemoveRootImage(s.imagePath(template))); s.HasRootImage(template) {
		t.Error("the image is left afterwards")
	}
}

func TestCollectionLeavesEveryTemplateWhole(t *testing.T) {
	layers := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 0, 3)
	parent := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		s := NewStore(must(os.MkdirTemp(parent, "")))
		c := Collection{Grace: rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(r, "grace")}
		for _, drawn := range rapid.SliceOfN(layers, 1, 4).Draw(r, "templates") {
			// This is fakeTemplate without its many syncs.
			var digests []string
			for _, layer := range drawn {
				digests = append(digests, `"`+digestOf([]byte(layer))+`"`)
				writeFile(t, s.layerPath(digestOf([]byte(layer))), layer)
			}
			manifest := `{"format":1,"layers":[` + strings.Join(digests, ",") + `]}`
			digest := digestOf([]byte(manifest))
			writeFile(t, s.manifestPath(digest), manifest)
			list := rapid.SampledFrom([]*[]string{&c.InUse, &c.Removed, new([]string)}).Draw(r, "fate")
			*list = append(*list, digest)
		}
		kept := collect(t, s, c).Kept
		for _, digest := range slices.Concat(c.InUse, c.Removed) {
			if kept[digest] != slices.Contains(c.InUse, digest) {
				r.Fatalf("kept %v", kept)
			}
		}
		for _, entry := range must(s.list("manifests")) {
			template := must(s.Get(digestIn(entry.Name())))
			if delete(kept, template.Digest); slices.ContainsFunc(template.Layers, func(layer string) bool { return !s.HasLayer(layer) }) {
				r.Fatalf("%+v has lost a layer", template)
			}
		}
		if len(kept) > 0 {
			r.Fatalf("%v are gone", kept)
		}
	})
}
