package oci

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/image"
)

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write(data))
	must(0, w.Close())
	return packed.Bytes()
}

func saved(images map[string]v1.Image) []byte {
	var archive bytes.Buffer
	tagged := map[name.Tag]v1.Image{}
	for tag, i := range images {
		tagged[must(name.NewTag("localhost:1/"+tag))] = i
	}
	must(0, tarball.MultiWrite(tagged, &archive))
	return archive.Bytes()
}

func TestAnImageHasOneDigestFromEverySource(t *testing.T) {
	registry := newRegistry(t)
	must(0, remote.Write(registry.ref("app"), sample))
	want := must(Pull(t.Context(), newStore(t).Store, registry.host+"/app", Options{}))
	config := image.Config{
		User: "1234:5", WorkDir: "/srv/app", Env: map[string]string{"A": "2", "B": "x=y"},
		Cmd: []string{"serve"}, ExposedPorts: []string{"53/udp", "80/tcp"},
	}
	// Users' code holds such digests, so this one must stay as it is.
	const digest = "sha256:866db07be28d4430dba2b7aa0ab7cd5abe35c83836edceba65bced8440abccb5"
	if !reflect.DeepEqual(want, image.Template{Digest: digest, Layers: []string{digestOf(lower), digestOf(upper)}, Config: config}) {
		t.Errorf("got %+v", want)
	}
	withZstd := imageOf(runtime.GOARCH, must(sample.ConfigFile()).Config,
		layerOf(lower, tarball.WithCompression(compression.ZStd)), layerOf(upper))
	for source, archive := range map[string][]byte{
		"layout":            layoutOf(t, indexOf(sample)).tar(),
		"compressed layout": gzipped(layoutOf(t, indexOf(sample)).tar()),
		"several platforms": layoutOf(t, indexOf(foreign, sample)).tar(),
		"nested index":      layoutOf(t, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: indexOf(foreign, sample)})).tar(),
		"zstd":              layoutOf(t, indexOf(withZstd)).tar(),
		"docker save":       savedSample().tar(),
		"docker 25":         savedLayout(t).tar(),
		"two tags":          saved(map[string]v1.Image{"a:1": sample, "a:2": sample}),
	} {
		store := newStore(t)
		for range 2 { // The second finds its layers stored.
			got, err := store.upload(t, archive, "")
			inputs := must(store.Inputs(got))
			if err != nil || got.Digest != want.Digest || inputs[0] != (image.Input{Kind: "archive", Name: "upload", Digest: digestOf(archive)}) ||
				inputs[len(inputs)-1].Digest != must(sample.ConfigName()).String() {
				t.Errorf("%s: got %+v from %+v, %v", source, got, inputs, err)
			}
		}
	}
}

func savedLayout(t testing.TB) files {
	layers := must(sample.Layers())
	list := []savedImage{{Config: blobName(sample.ConfigName()), Layers: []string{blobName(layers[0].Digest()), blobName(layers[1].Digest())}}}
	return layoutOf(t, indexOf(sample)).with("manifest.json", string(must(json.Marshal(list))))
}

func TestRootTar(t *testing.T) {
	root := files{"manifest.json": `[{"name": "of another kind"}]`, "index.json": "{}", "bin/a": "x"}.tar()
	for _, archive := range [][]byte{root, gzipped(root)} {
		got, err := newStore(t).upload(t, archive, "")
		if err != nil || !reflect.DeepEqual(got.Layers, []string{digestOf(root)}) || !reflect.DeepEqual(got.Config, image.Config{WorkDir: "/"}) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func TestLayersThatOnlyTheirDigestVouchesFor(t *testing.T) {
	unfinished := lower[:len(lower)-1024]
	got, err := newStore(t).upload(t, layoutOf(t, indexOf(imageOf(runtime.GOARCH, v1.Config{}, layerOf(unfinished)))).tar(), "")
	if err != nil || got.Layers[0] != digestOf(unfinished) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSelectingAnImage(t *testing.T) {
	other := imageOf(runtime.GOARCH, v1.Config{User: "other"})
	named := func(i v1.Image, name string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: i, Descriptor: v1.Descriptor{Annotations: map[string]string{"org.opencontainers.image.ref.name": name}}}
	}
	for _, archive := range [][]byte{
		saved(map[string]v1.Image{"app:1": sample, "other:latest": other}),
		layoutOf(t, mutate.AppendManifests(empty.Index, named(sample, "app:1"), named(other, "other"))).tar(),
	} {
		store := newStore(t)
		_, err := store.upload(t, archive, "")
		store.refused(t, err, errs.Invalid, "holds several")
		_, err = store.upload(t, archive, "pp:1")
		store.refused(t, err, errs.Invalid, "app:1")
		for selected, user := range map[string]string{"app:1": "1234:5", "other": "other"} {
			if got, err := store.upload(t, archive, selected); err != nil || got.Config.User != user {
				t.Errorf("%s: got %+v, %v", selected, got, err)
			}
		}
	}
}

type badArchive struct {
	archive []byte
	class   errs.Class
	want    string
}

func badArchives(t testing.TB) map[string]badArchive {
	good, old := layoutOf(t, indexOf(sample)), savedSample()
	layer, config := blobName(must(sample.Layers())[1].Digest()), blobName(sample.ConfigName())
	oldConfig := must(sample.ConfigName()).Hex + ".json"
	flipped := []byte(good[layer])
	flipped[len(flipped)/2] ^= 1
	of := func(i v1.Image) []byte {
		return layoutOf(t, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: i})).tar()
	}
	var hugeHeader bytes.Buffer
	must(0, tar.NewWriter(&hugeHeader).WriteHeader(&tar.Header{Name: "a", Size: image.MaxLayerBytes + 1}))
	invalid := func(archive []byte, want string) badArchive { return badArchive{archive, errs.Invalid, want} }
	return map[string]badArchive{
		"empty":             invalid(nil, "not a tar"),
		"cut short":         invalid(good.tar()[:3000], "truncated"),
		"truncated layer":   invalid(good.with(layer, good[layer][:40]).tar(), "layer 2 of 2: sha256:"),
		"corrupt layer":     invalid(good.with(layer, string(flipped)).tar(), "layer 2 of 2"),
		"missing layer":     invalid(good.with(layer, "").tar(), "the archive lacks"),
		"changed settings":  invalid(good.with(config, strings.Replace(good[config], "1234", "0000", 1)).tar(), "digest mismatch"),
		"no index":          invalid(good.with("index.json", "").tar(), "lacks \"index.json\""),
		"empty index":       invalid(good.with("index.json", "{}").tar(), "lists no image"),
		"digest as a path":  invalid(good.with("index.json", `{"manifests":[{"digest":"sha256:../../a"}]}`).tar(), "index.json cannot be read"),
		"other platform":    invalid(layoutOf(t, indexOf(foreign)).tar(), "is for linux/riscv64"),
		"other, unlabelled": invalid(of(foreign), "is for linux/riscv64"),
		"climbing entry":    invalid(of(imageOf(runtime.GOARCH, v1.Config{}, layerOf(files{"../a": "x"}.tar()))), `has ".."`),
		"artifact":          invalid(of(mutate.ConfigMediaType(sample, "application/x-chart")), "an artifact"),
		"saved, changed":    invalid(old.with("2/layer.tar", string(files{"c": "3"}.tar())).tar(), "layer 2 of 2: digest mismatch"),
		"saved, settings":   invalid(old.with(oldConfig, old[oldConfig]+" ").tar(), "digest mismatch"),
		"saved, link out":   invalid(old.with("2/layer.tar", "->../../../outside").tar(), "the archive lacks"),
		"saved, link loop":  invalid(old.with("2/layer.tar", "->layer.tar").tar(), "the archive lacks"),
		"saved, too few":    invalid(old.with("manifest.json", `[{"Config":"`+oldConfig+`"}]`).tar(), "lists 0 layers"),
		"huge file":         {gzipped(hugeHeader.Bytes()), errs.TooLarge, "expands past 32768 MiB"},
		"huge index":        {good.with("index.json", strings.Repeat(" ", MaxDocumentBytes+1)).tar(), errs.TooLarge, "over 8 MiB"},
	}
}

func TestBadArchivesLeaveNothing(t *testing.T) {
	for name, bad := range badArchives(t) {
		t.Run(name, func(t *testing.T) {
			store := newStore(t)
			_, err := store.upload(t, bad.archive, "")
			store.refused(t, err, bad.class, bad.want)
			must(store.upload(t, savedSample().tar(), ""))
			if _, err := store.upload(t, bad.archive, ""); !errors.Is(err, bad.class) {
				t.Errorf("with its layers stored, got %v", err)
			}
		})
	}
}

// FuzzImport changes the documents, since package image fuzzes the tar around them.
func FuzzImport(f *testing.F) {
	good := savedLayout(f)
	f.Add(good["manifest.json"], "", "")
	f.Add("", good["index.json"], "app")
	f.Add(`[{"Config":"index.json","Layers":["."]}]`, `{"rootfs":{"diff_ids":[null]}}`, "")
	f.Fuzz(func(t *testing.T, manifest, index, selected string) {
		store := newStore(t)
		got, err := store.upload(t, good.with("manifest.json", manifest).with("index.json", index).tar(), selected)
		if err == nil {
			_, err = store.Get(got.Digest)
		}
		if err != nil && !errors.Is(err, errs.Invalid) && !errors.Is(err, errs.TooLarge) {
			t.Fatal(err)
		}
	})
}
