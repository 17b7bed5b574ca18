package kernel

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

var modinfoCases = map[string]modinfo{
	"":                                      {},
	"depends=\x00\x00license=GPL\x00broken": {},
	"vermagic=6.1.0-9-amd64 SMP preempt ":   {release: "6.1.0-9-amd64"},
	"depends=a-b,c,\x00depends=d":           {depends: []string{"a_b", "c", "d"}},
	"alias=fs-ext4\x00alias=a=b":            {aliases: []string{"fs_ext4", "a=b"}},
	"description=depends=x":                 {},

	"softdep=x pre: a-b c post: d\x00softdep=y\x00softdep=pre: e": {
		before: []string{"a_b", "c", "e"}, after: []string{"d"},
	},
}

func TestParseModinfo(t *testing.T) {
	for text, want := range modinfoCases {
		if got := parseModinfo(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, want %+v", text, got, want)
		}
	}
}

func FuzzReadModinfo(f *testing.F) {
	for text := range modinfoCases {
		f.Add(fakeModule(text))
	}
	f.Add(fakeVmlinux(""))
	f.Fuzz(func(t *testing.T, module []byte) {
		info, _ := readModinfo(module)
		for _, name := range slices.Concat(info.depends, info.before, info.after) {
			if name == "" || strings.ContainsAny(name, "- \x00") {
				t.Fatalf("%q is not a normalized name", name)
			}
		}
	})
}

func importWith(t *testing.T, modules files) *Kernel {
	t.Helper()
	k, err := NewStore(t.TempDir()).Import(t.Context(), tempFile(t, fakeVmlinux("")), modules.write(t))
	check(t, err)
	return k
}

func TestModules(t *testing.T) {
	tree := usualModules()
	tree["kernel/a.ko.xz"] = pack("xz", fakeModule("depends=b", "softdep=post: c"))
	tree["kernel/b.ko.zst"] = pack("zstd", fakeModule("softdep=post: a"))
	tree["kernel/c.ko.gz"] = pack("gzip", fakeModule())
	tree["kernel/patched.ko"] = fakeModule("depends=c")
	tree["updates/dkms/patched.ko"] = fakeModule()
	tree["kernel/core.ko"] = fakeModule("softdep=pre: plugin")
	tree["kernel/plugin.ko"] = fakeModule("depends=core")
	tree["kernel/loop.ko"] = fakeModule("depends=loop")
	tree["kernel/orphan.ko"] = fakeModule("depends=lost")
	k := importWith(t, tree)
	for asked, want := range map[string]string{
		"virtio-net virtio_blk virtio_net": "virtio net_failover virtio_net virtio_blk",

		"overlay": "",
		"ext4":    "crc32c_generic ext4",
		"a":       "b a c",
		"patched": "patched",
		"core":    "core plugin",
		"plugin":  "core plugin",
		"loop":    "loop",
	} {
		modules, err := k.Modules(strings.Fields(asked)...)
		if got := strings.Join(namesOf(modules), " "); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", asked, got, err, want)
		}
		for _, module := range modules {
			if !bytes.HasPrefix(module.Data, []byte("\x7fELF")) {
				t.Errorf("%s is still compressed", module.Name)
			}
		}
	}
	_, err := k.Modules("orphan")
	wantError(t, err, errs.Precondition, "lost neither built in nor as a module")
}

// Hard dependencies form no cycle, but soft ones may point anywhere.
func TestModulesFollowTheirDependencies(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir := must(os.MkdirTemp(parent, ""))
		names := []string{"a", "b", "c", "d", "e", "f"}
		some := func(from []string, label string) []string {
			if len(from) == 0 {
				return nil
			}
			return rapid.SliceOfN(rapid.SampledFrom(from), 0, 2).Draw(t, label)
		}
		c, hard, soft := &catalog{Files: map[string]string{}}, map[string][]string{}, map[string][]string{}
		for i, name := range names {
			before, after := some(names, "pre"), some(names, "post")
			c.Files[name], hard[name], soft[name] = name, some(names[:i], "depends"), slices.Concat(before, after)
			must(0, os.WriteFile(filepath.Join(dir, name), fakeModule("depends="+strings.Join(hard[name], ","),
				"softdep=pre: "+strings.Join(before, " ")+" post: "+strings.Join(after, " ")), 0o600))
		}
		plan, asked := newLoadPlan(c, dir, testRelease), rapid.SampledFrom(names).Draw(t, "asked")
		must(0, plan.add(asked))
		order := namesOf(plan.ordered)
		for i, name := range order {
			if slices.Contains(order[:i], name) || !containsAll(order[:i], hard[name]) || !containsAll(order, soft[name]) {
				t.Fatalf("in %v, %s repeats, or lacks one of %v before it or of %v", order, name, hard[name], soft[name])
			}
		}
		if !slices.Contains(order, asked) {
			t.Fatalf("%v lacks %s", order, asked)
		}
	})
}

func containsAll(list, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(list, name) })
}

func TestInitramfs(t *testing.T) {
	var archive, again bytes.Buffer
	check(t, importWith(t, usualModules()).WriteInitramfs(&archive, tempFile(t, []byte("agent"))))
	check(t, importWith(t, usualModules()).WriteInitramfs(&again, tempFile(t, []byte("agent"))))
	if !bytes.Equal(archive.Bytes(), again.Bytes()) {
		t.Error("equal inputs gave two archives")
	}
	var listing []string
	contents := map[string]string{}
	for rest := archive.String(); rest != ""; {
		if !strings.HasPrefix(rest, "070701") {
			t.Fatalf("no header after %v", listing)
		}
		field := func(i int) int { return int(must(strconv.ParseUint(rest[6+8*i:][:8], 16, 32))) }
		name, start := rest[110:][:field(11)-1], (110+field(11)+3)/4*4
		listing = append(listing, fmt.Sprintf("%s %o %d:%d", name, field(1), field(9), field(10)))
		contents[name] = rest[start:][:field(6)]
		rest = rest[start+(field(6)+3)/4*4:]
	}
	want := []string{"dev 40755 0:0", "dev/console 20600 5:1", "init 100755 0:0", "modules 40755 0:0"}
	for i, name := range strings.Fields(
		"virtio virtio_blk net_failover virtio_net vmw_vsock_virtio_transport erofs crc32c_generic ext4") {
		want = append(want, fmt.Sprintf("modules/%03d-%s.ko 100644 0:0", i, name))
	}
	if want = append(want, "TRAILER!!! 0 0:0"); !slices.Equal(listing, want) {
		t.Errorf("got  %q\nwant %q", listing, want)
	}
	if contents["init"] != "agent" || contents["modules/007-ext4.ko"] != string(usualModules()["kernel/fs/ext4.ko"]) {
		t.Error("a file has the wrong content")
	}
}

func TestInitramfsReportsAFailedWrite(t *testing.T) {
	readOnly := must(os.Open(tempFile(t, nil)))
	defer readOnly.Close()
	if err := importWith(t, usualModules()).WriteInitramfs(readOnly, readOnly.Name()); err == nil {
		t.Error("no error")
	}
}
