package image

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

func flatten(t *testing.T, layers ...[]entry) (root string) {
	t.Helper()
	needRoot(t)
	files := must(newTree(filepath.Join(t.TempDir(), "root")))
	for _, layer := range layers {
		check(t, files.unpack(bytes.NewReader(tarOf(layer...))))
	}
	check(t, files.finish())
	return files.root
}

func TestWhiteouts(t *testing.T) {
	lower := []entry{regular("a", "1"), regular("d/b", "1"), regular("d/e/c", "1")}
	empty := func(name string) entry { return regular(name, "") }
	for name, c := range map[string]struct {
		upper []entry
		want  string
	}{
		"file":               {[]entry{empty(".wh.a")}, "d/b=1 d/e/c=1"},
		"folder":             {[]entry{empty("./.wh.d")}, "a=1"},
		"nothing":            {[]entry{empty("x/.wh.y"), empty("a/.wh.y")}, "a=1 d/b=1 d/e/c=1"},
		"as a hard link":     {[]entry{empty("z"), hardLink(".wh.a", "z"), hardLink("d/.wh.b", ".wh.a")}, "d/e/c=1 z="},
		"linked to":          {[]entry{empty(".wh.d"), hardLink("z", ".wh.d")}, "a=1 z="},
		"opaque first":       {[]entry{empty("d/.wh..wh..opq"), regular("d/e/n", "2")}, "a=1 d/e/n=2"},
		"opaque last":        {[]entry{regular("d/e/n", "2"), empty("d/.wh..wh..opq")}, "a=1 d/e/n=2"},
		"opaque root":        {[]entry{regular("n", "2"), empty(".wh..wh..opq")}, "n=2"},
		"of the same layer":  {[]entry{regular("a", "2"), regular("d/n", "2"), empty(".wh.a"), empty(".wh.d")}, "a=2 d/n=2"},
		"behind a link":      {[]entry{symlink("l", "d"), empty("l/.wh.b"), empty("l/.wh..wh..opq")}, "a=1 d/b=1 d/e/c=1 l->d"},
		"AUFS's notes":       {[]entry{folder(".wh..wh.plnk"), regular(".wh..wh.plnk/1", "x")}, "a=1 d/b=1 d/e/c=1"},
		"link to lower file": {[]entry{hardLink("z", "a"), empty(".wh.a"), regular("d", "2")}, "d=2 z=1"},
	} {
		if got := describe(flatten(t, lower, c.upper)); !slices.Equal(sortedFields(got), sortedFields(c.want)) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	for _, name := range namelessWhiteouts {
		_, err := unpackBeside(t, t.TempDir(), []entry{empty(name)})
		wantError(t, err, errs.Invalid, "whiteout of no file")
	}
}

func TestXattrManifest(t *testing.T) {
	root := flatten(t, []entry{
		folder("/").withXattr("user.r", ""), folder("d").withXattr("trusted.overlay.opaque", "y"),
		regular("a", "").withXattr("user.a", "\x00\xff"), hardLink("d/b", "a"),
		regular("gone", "").withXattr("user.a", "x"), regular("replaced", "").withXattr("user.a", "x"),
	}, []entry{regular(".wh.gone", ""), regular("replaced", "")})
	var got map[string]map[string]string
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(root, xattrManifest))), &got))
	want := map[string]map[string]string{"/": {"user.r": ""}, "/a": {"user.a": "AP8="}, "/d/b": {"user.a": "AP8="}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
	if got := describe(flatten(t, []entry{special(tar.TypeFifo, xattrManifest, "")})); got != "" {
		t.Errorf("an image without attributes holds %s", got)
	}
}
