package setup

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// Users keep files like these. A new format gets new files; these stay, and must still open.
const (
	fromPackages = "testdata/setup.v1.json"
	fromFiles    = "testdata/setup-from-files.v1.json"
)

func digestOf(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }

var goldenRecords = map[string]Record{
	fromPackages: {
		Format: 1,
		Kernel: KernelRecord{
			Release: "6.1.0-9-cloud-amd64", Digest: digestOf("1"),
			Packages: []Package{{"linux-image-6.1.0-9-cloud-amd64", "6.1.27-1"}},
		},
		Template: TemplateRecord{
			Digest: digestOf("2"), Suite: "bookworm", Epoch: 1700006400, Requested: []string{"git"},
			Sources:  []Source{{"http://mirror.example/debian/", "bookworm-updates", "main"}},
			Packages: []Package{{"git", "1:2.39.2-1.1"}, {"libstdc++6", "12.2.0-14+deb12u1~1"}},
		},
	},
	fromFiles: {
		Format:   1,
		Kernel:   KernelRecord{Release: "6.1.0+", Digest: digestOf("1"), Stamp: digestOf("3")},
		Template: TemplateRecord{Digest: digestOf("2"), Stamp: digestOf("4")},
	},
}

func TestRecordFormat1(t *testing.T) {
	for golden, want := range goldenRecords {
		text := string(readFile(t, golden))
		for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n")} {
			if got, err := ReadRecord(tempFile(t, []byte(saved))); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v, %v", golden, got, err)
			}
		}
		written := filepath.Join(t.TempDir(), "setup.json")
		check(t, fsutil.WriteJSON(written, want))
		if got := readFile(t, written); string(got) != text {
			t.Errorf("%s is written as %s", golden, got)
		}
	}
}

var badEdits = []struct{ from, to, want string }{
	{`{`, "\xff\xfe{", "save it as UTF-8"},
	{`{`, "{" + strings.Repeat(" ", maxRecordBytes), "larger than 1 MiB"},
	{`{`, `{}{`, "line 1 is not JSON"},
	{`"format": 1,`, ``, `states no "format"`},
	{`"format": 1,`, `"format": 2, "kernel": [],`, "upgrade hutch"},
	{`"6.1.27-1"`, `"6.1.27-1",`, "line 10 is not JSON"},
	{`1700006400`, `"1700006400"`, "line 16: the value template.source_date_epoch cannot be a JSON string"},
	{`1700006400`, `1700006400000`, "is not seconds since 1970"},
	{`"requested"`, `"requests"`, `unknown field "requests"`},
	{`"version": "6.1.27-1"`, `"version": "6.1.26-1", "version": "6.1.27-1"`, `line 9: "version" is given twice`},
	{`"suite": "bookworm",`, `"Suite": "trixie", "suite": "bookworm",`, `line 15: "suite" is given twice`},
	{`"release": "6`, `"release": " 6`, "kernel.release"},
	{`sha256:2`, `sha256:../2`, "template.digest"},
	{`"libstdc++6"`, `"-oAPT::Option=1"`, "not a package's name"},
	{`"libstdc++6"`, `"git"`, "git is listed twice"},
	{`"6.1.27-1"`, `"6.*"`, "not a version of linux-image"},
	{`"1:2.39.2-1.1"`, `"1\nPin-Priority: 1"`, "not a version of git"},
	{`"git"`, `"vim"`, `"vim" has no version`},
	{`"git"`, ``, "lists no package"},
	{`"bookworm"`, `"--help"`, "template.suite"},
	{`http://`, `http://me:password@`, "without credentials"},
	{`http://`, `[trusted=yes] http://`, "template.guest_sources"},
	{`"main"`, `"main\ndeb"`, "not a component"},
}

func TestBadRecords(t *testing.T) {
	for _, c := range badEdits {
		_, err := ReadRecord(tempFile(t, bytes.Replace(readFile(t, fromPackages), []byte(c.from), []byte(c.to), 1)))
		wantError(t, err, errs.Invalid, c.want)
	}
	for _, path := range []string{t.TempDir(), "testdata/absent"} {
		_, err := ReadRecord(path)
		wantError(t, err, errs.Invalid, "cannot read the record")
	}
}

// checkHarmless fails unless a record reads back, and each of its values stays one word in what apt is given.
func checkHarmless(t interface{ Fatalf(string, ...any) }, record Record) {
	data, _ := json.Marshal(record)
	again, err := parseRecord(data)
	if err != nil || !again.Kernel.sameAs(record.Kernel) || !again.Template.sameAs(record.Template) {
		t.Fatalf("%s reads back as %+v, %v", data, again, err)
	}
	packages, sources := slices.Concat(record.Kernel.Packages, record.Template.Packages), record.Template.Sources
	text := pins(packages) + sourcesList(sources, "")
	if len(strings.Fields(text)) != 7*len(packages)+4*len(sources) ||
		strings.ContainsAny(text, `"*?[#`) || strings.Contains(text, " -") {
		t.Fatalf("apt would get %q", text)
	}
}

func TestAcceptedRecordsAreHarmless(t *testing.T) {
	golden := readFile(t, fromPackages)
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.SampledFrom([]string{"libstdc++6", "6.1.27-1", "mirror.example/", "-updates", "main"}).Draw(t, "value")
		at := rapid.IntRange(0, len(value)).Draw(t, "at")
		inserted := rapid.SampledFrom([]string{"-", " ", `\n`, `\t`, `\"`, "*", "[", "#", "1", "."}).Draw(t, "inserted")
		if record, err := parseRecord(bytes.Replace(golden, []byte(value), []byte(value[:at]+inserted+value[at:]), 1)); err == nil {
			checkHarmless(t, record)
		}
	})
}

func FuzzParseRecord(f *testing.F) {
	golden := readFile(f, fromPackages)
	f.Add(golden)
	f.Add(readFile(f, fromFiles))
	for _, c := range badEdits {
		if len(c.to) < 100 {
			f.Add(bytes.Replace(golden, []byte(c.from), []byte(c.to), 1))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if record, err := parseRecord(data); err == nil {
			checkHarmless(t, record)
		}
	})
}
