package setup

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

const indexTarget = `Repo-URI: http://me:password@mirror.example/debian/
Release: bookworm
Codename: bookworm
Component: main
Origin: Debian
Trusted: yes
`

func TestParseStanzas(t *testing.T) {
	got := parseStanzas("\n\nPackage: git\nVersion: 1:2.39\nDescription: a tool\n Version: 9\n\n\nPackage:vim")
	want := []stanza{{"Package": "git", "Version": "1:2.39", "Description": "a tool"}, {"Package": "vim"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestHostSuite(t *testing.T) {
	for osRelease, want := range map[string]string{
		"ID=debian\nVERSION_CODENAME=bookworm\n":           "bookworm",
		"UBUNTU_CODENAME=\"noble\"\nVERSION_CODENAME=xia":  "noble",
		"VERSION_CODENAME=faye\nDEBIAN_CODENAME='trixie'":  "trixie",
		"ID=fedora\nVERSION_CODENAME=\"\"\n":               "",
		"#VERSION_CODENAME=sid\nUBUNTU_CODENAME=--version": "",
	} {
		if got, err := hostSuite(osRelease); want == "" {
			wantError(t, err, errs.Precondition, "--kernel", "--rootfs")
		} else if err != nil || got != want {
			t.Errorf("%q: got %q, %v", osRelease, got, err)
		}
	}
}

func TestOnlyTheDistributionsSourcesCount(t *testing.T) {
	for change, want := range map[string]struct{ fetched, used bool }{
		"Release: bookworm":                   {true, true},
		"Release: stable":                     {true, true},
		"Origin: Ubuntu\nComponent: universe": {true, true},

		"Release: bookworm-security\nCodename: bookworm-security": {true, true},
		"Release: stable-backports\nCodename: bookworm-backports": {true, false},

		"Release: stable\nCodename: trixie": {true, false},
		"Origin: Vendor":                    {true, false},
		"Trusted: no":                       {true, false},
		"Release: bookworm-backports":       {false, false},
		"Release: vendor-bookworm":          {false, false},
		"Component: non-free":               {false, false},
	} {
		index := parseStanzas(indexTarget)[0]
		maps.Copy(index, parseStanzas(change)[0])
		if fetched, used := mayBeOwn(index, "bookworm"), isOwn(index, "bookworm"); fetched != want.fetched || used != want.used {
			t.Errorf("%q: fetched %t, used %t", change, fetched, used)
		}
	}
}

func TestGuestSources(t *testing.T) {
	mirrors := tempFile(t, []byte("# nearest first\n\nhttps://near.example/debian\tpriority:1\nhttps://far.example\n"))
	var sources []Source
	for _, uri := range []string{
		"http://me:p@ss@mirror.example/debian/", "http://mirror.example/debian/", "mirror+file:" + mirrors,
		"mirror+file:" + mirrors + ".absent", "file:/srv/mirror/", "cdrom://[Debian]/", "http://mirror.example/?token=a",
	} {
		sources = append(sources, Source{uri, "bookworm", "main"})
	}
	const want = "deb http://mirror.example/debian/ bookworm main\ndeb https://near.example/debian bookworm main\n"
	if got := sourcesList(guestSources(sources), ""); got != want {
		t.Errorf("got %q", got)
	}
}

// Whatever apt prints, the sources that reach a record must not make it unreadable, or carry credentials.
func FuzzSources(f *testing.F) {
	f.Add(indexTarget)
	f.Add(indexTarget + "\n" + indexTarget + "Release: stable-updates\nRepo-URI: https://a.example:8443/b%20c\n")
	f.Add(indexTarget + "Release: stable-Local/updates\n")
	f.Add(":\n\n \n")
	f.Fuzz(func(t *testing.T, text string) {
		var sources []Source
		for _, index := range parseStanzas(text) {
			if isOwn(index, "bookworm") && !strings.HasPrefix(index["Repo-URI"], "mirror+file:") {
				sources = append(sources, sourceOf(index))
			}
		}
		record := goldenRecords[fromPackages]
		record.Template.Sources = guestSources(sources)
		checkHarmless(t, record)
		if slices.ContainsFunc(record.Template.Sources, func(s Source) bool { return strings.Contains(s.URI, "@") }) {
			t.Fatalf("credentials in %v", record.Template.Sources)
		}
	})
}

func TestCheckSamePackages(t *testing.T) {
	recorded := []Package{{"git", "1"}, {"vim", "1"}}
	check(t, checkSamePackages([]Package{{"vim", "1"}, {"git", "1"}}, recorded))
	wantError(t, checkSamePackages([]Package{{"git", "1"}, {"perl", "5"}}, recorded), errs.Invalid,
		"perl 5 is needed but not in", "needs vim 1")
}
