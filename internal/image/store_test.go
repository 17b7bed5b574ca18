package image

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// Users' data folders hold these bytes, and their code holds these digests. A new format gets new constants; these
// stay, and must still open.
const (
	layerHex = "5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef" // of an empty tar
	fullHex  = "6cd4cbe392fce391c8bea4aafb0c85e17aac7d55092b0adc5edff85cbfe3fbdd"
	bareHex  = "984319b37590e04cfd7d74cc3d11eb1e4a23bb76ebf35b616dfb9f9b29e76e25"
	imageHex = "652858e0b6d29a80b9a4de6b15b724dd91e74133df6f3661500d71c929baf6ed"

	goldenLayer = "\x28\xb5\x2f\xfd\x04\x58\x4d\x00\x00\x10\x00\x00\x01\x00\xfb\x2b\x80\x05\xcd\xac\x85\xf0"
	goldenBare  = `{"format":1,"layers":["sha256:` + layerHex + `"],"config":{}}`
	goldenFull  = `{"format":1,"layers":["sha256:` + layerHex + `"],` +
		`"config":{"user":"user","workdir":"/home/é","env":{"A":"\u003c\u0026\"\n","LANG":"C.UTF-8"}}}`
	goldenTags = `{
  "format": 1,
  "names": {
    "base": {
      "tags": {
        "latest": "sha256:` + fullHex + `",
        "v1": "sha256:` + fullHex + `"
      },
      "digests": [
        "sha256:` + bareHex + `",
        "sha256:` + fullHex + `"
      ]
    }
  }
}
`
)

var (
	goldenConfig = Config{User: "user", WorkDir: "/home/é", Env: map[string]string{"LANG": "C.UTF-8", "A": "<&\"\n"}}
	goldenJSON   = map[string]string{
		"manifests/" + fullHex + ".json": goldenFull, "manifests/" + bareHex + ".json": goldenBare, "tags.json": goldenTags,
	}
)

func goldenStore(t *testing.T) *Store {
	dir := t.TempDir()
	for name, content := range goldenJSON {
		writeFile(t, filepath.Join(dir, name), content)
	}
	writeFile(t, filepath.Join(dir, "layers", layerHex+".tar.zst"), goldenLayer)
	writeFile(t, filepath.Join(dir, "images", imageHex+".v2.erofs"), "image")
	return NewStore(dir)
}

func TestFormat1Opens(t *testing.T) {
	s := goldenStore(t)
	want := Template{Digest: "sha256:" + fullHex, Layers: []string{"sha256:" + layerHex}, Config: goldenConfig}
	if got, err := s.Resolve("base"); err != nil || !reflect.DeepEqual(got, want) || !s.HasRootImage(got) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := readLayer(t, s, want.Layers[0]); err != nil || !bytes.Equal(got, tarOf()) {
		t.Errorf("the layer has %d bytes, %v", len(got), err)
	}
}

func TestStoreWritesFormat1(t *testing.T) {
	s := NewStore(filepath.Join(t.TempDir(), "new"))
	s.now = func() time.Time { return time.Time{} } // A name's times may be absent.
	bare := addTemplate(t, s)
	full := must(s.Add(bare.Layers, goldenConfig))
	must(s.Add(bare.Layers, Config{Env: map[string]string{}}))
	check(t, errors.Join(s.Tag("base", bare.Digest), s.Tag("base:latest", full.Digest), s.Tag("base:v1", full.Digest)))
	for name, want := range goldenJSON {
		if got, err := os.ReadFile(filepath.Join(s.dir, name)); err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
	if got := stored(t, s); len(got) != 4 || got[0] != "layers/"+layerHex+".tar.zst" {
		t.Errorf("the store holds %v", got)
	}
}

func TestResolve(t *testing.T) {
	s := goldenStore(t)
	for reference, want := range map[string]string{
		"base:v1": fullHex, "base@sha256:" + fullHex: fullHex, "base@sha256:" + strings.ToUpper(bareHex[:12]): bareHex,
	} {
		if got, err := s.Resolve(reference); err != nil || got.Digest != "sha256:"+want {
			t.Errorf("%s: got %s, %v", reference, got.Digest, err)
		}
	}
	for reference, want := range map[string]string{
		"Base":                    "known templates: base",
		"base:v2":                 "are: latest, v1",
		"base@sha256:" + layerHex: "never had that digest",
		"other@sha256:" + fullHex: "known templates: base",
	} {
		_, err := s.Resolve(reference)
		wantError(t, err, errs.NotFound, want)
	}
	_, err := NewStore(t.TempDir()).Resolve("base")
	wantError(t, err, errs.NotFound, "run `hutch setup`")

	writeFile(t, s.indexPath(), strings.ReplaceAll(goldenTags, bareHex[:12], fullHex[:12]))
	_, err = s.Resolve("base@sha256:" + fullHex[:12])
	wantError(t, err, errs.Invalid, "give more digits")
}

var badReferences = []string{
	"", ":v1", "a:", "a:b:c", "a/b", "../a", "a b", "a\n", "é", "a@", "a@sha256:0123456789a", "a@md5:0123456789ab",
	"a:v1@sha256:0123456789ab", "@sha256:0123456789ab", "a@sha256:" + fullHex + "0",
	strings.Repeat("a", 256), "a:" + strings.Repeat("b", 383),
}

func TestBadReferences(t *testing.T) {
	for _, text := range badReferences {
		if _, err := parseReference(text); err == nil || errs.From(err).Detail("field") != "template" {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func FuzzParseReference(f *testing.F) {
	for _, text := range append([]string{"base", "A-b_c.d:1.0", "a@sha256:0123456789AB"}, badReferences...) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parseReference(text)
		if errors.Is(err, errs.Invalid) {
			return
		}
		again, err := parseReference(r.String())
		if err != nil || again != r || (r.tag == "") == (r.prefix == "") || strings.ContainsAny(text, "/ \n\x00") {
			t.Fatalf("%q gave %+v, and then %+v, %v", text, r, again, err)
		}
	})
}

func TestEveryValidConfigSurvives(t *testing.T) {
	s := goldenStore(t)
	text := rapid.StringMatching(`[^\x00]{0,8}`)
	rapid.Check(t, func(t *rapid.T) {
		config := Config{
			User: text.Draw(t, "user"), WorkDir: "/" + text.Draw(t, "workdir"),
			Env: rapid.MapOfN(rapid.StringMatching(`[^\x00=]{1,4}`), text, 1, 4).Draw(t, "env"),
		}
		if got, err := s.Add([]string{"sha256:" + layerHex}, config); err != nil || !reflect.DeepEqual(got.Config, config) {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func TestRefusedChangesStoreNothing(t *testing.T) {
	s, layers := goldenStore(t), []string{"sha256:" + layerHex}
	before := stored(t, s)
	add := func(layers []string, config Config) error {
		_, err := s.Add(layers, config)
		return err
	}
	wantError(t, add(slices.Repeat(layers, MaxLayers+1), Config{}), errs.TooLarge, "the limit is 256")
	wantError(t, add([]string{"sha256:" + fullHex}, Config{}), errs.Precondition, "missing")
	wantError(t, add(layers, Config{User: "a\x00"}), errs.Invalid, "user: ")
	wantError(t, add(layers, Config{WorkDir: "home"}), errs.Invalid, "workdir: ")
	for _, env := range []map[string]string{{"": "a"}, {"a=b": "c"}, {"a": "\xff"}} {
		wantError(t, add(layers, Config{Env: env}), errs.Invalid, "env: ")
	}
	wantError(t, s.Tag("base@sha256:"+fullHex, "sha256:"+fullHex), errs.Invalid, "cannot move")
	wantError(t, s.Tag("base", "sha256:"+layerHex), errs.NotFound, "no template has")
	wantError(t, s.Tag("base", "sha256:../tags"), errs.Invalid, "a digest is")
	if after := stored(t, s); !slices.Equal(after, before) || string(must(os.ReadFile(s.indexPath()))) != goldenTags {
		t.Errorf("the store changed, and holds %v", after)
	}
}

func TestUnreadableFilesAreLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		`{"format":2,"names":[],"layers":{}}`: "upgrade hutch",
		`{"names":{}}`:                        "states no format",
		`{"format":1,`:                        "damaged",
	} {
		s := goldenStore(t)
		writeFile(t, s.indexPath(), content)
		wantError(t, s.Tag("base", "sha256:"+bareHex), errs.Precondition, want)
		if got := must(os.ReadFile(s.indexPath())); string(got) != content {
			t.Errorf("tags.json is now %s", got)
		}
		digest := digestOf([]byte(content))
		writeFile(t, s.manifestPath(digest), content)
		_, err := s.Get(digest)
		wantError(t, err, errs.Precondition, want)
	}
	s := goldenStore(t)
	writeFile(t, s.manifestPath(fullHex), goldenBare)
	_, err := s.Resolve("base")
	wantError(t, err, errs.Precondition, "damaged")
}

func TestConcurrentTagsAreAllKept(t *testing.T) {
	s := goldenStore(t)
	var group sync.WaitGroup
	for i := range 10 {
		group.Go(func() {
			if err := NewStore(s.dir).Tag(fmt.Sprint("name", i), "sha256:"+bareHex); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	_, err := s.Resolve("absent")
	wantError(t, err, errs.NotFound, "base, name0, name1, name2, name3, name4, name5, name6 and 3 more")
}
