package setup

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// stanza is a paragraph of "Field: value" lines, as apt prints them.
type stanza map[string]string

func parseStanzas(text string) (stanzas []stanza) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		fields := stanza{}
		for line := range strings.Lines(paragraph) {
			if key, value, ok := strings.Cut(line, ":"); ok && !strings.HasPrefix(line, " ") {
				fields[key] = strings.TrimSpace(value)
			}
		}
		if len(fields) > 0 {
			stanzas = append(stanzas, fields)
		}
	}
	return stanzas
}

// hostSuite returns the code name of the host's release or, on a derivative, of the release that it is based on.
func hostSuite(osRelease string) (string, error) {
	values := map[string]string{}
	for line := range strings.Lines(osRelease) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[key] = strings.Trim(value, `"'`)
	}
	suite := cmp.Or(values["UBUNTU_CODENAME"], values["DEBIAN_CODENAME"], values["VERSION_CODENAME"])
	if !namePattern.MatchString(suite) {
		return "", errs.New(errs.Precondition, "/etc/os-release names no Debian or Ubuntu release: %s", giveFiles)
	}
	return suite, nil
}

func pockets(suite string) []string { return []string{suite, suite + "-updates", suite + "-security"} }

// mayBeOwn judges an index by its sources entry alone, so that most third parties are not even contacted.
func mayBeOwn(index stanza, suite string) bool {
	alias, _, _ := strings.Cut(index["Release"], "-")
	named := slices.Contains(pockets(suite), index["Release"]) ||
		slices.Contains([]string{"oldoldstable", "oldstable", "stable", "testing"}, alias)
	return named && slices.Contains([]string{"main", "universe"}, index["Component"])
}

// isOwn judges a fetched index by its signed Release file.
func isOwn(index stanza, suite string) bool {
	return mayBeOwn(index, suite) && index["Trusted"] == "yes" && slices.Contains(pockets(suite), index["Codename"]) &&
		(index["Origin"] == "Debian" || index["Origin"] == "Ubuntu")
}

func sourceOf(index stanza) Source {
	return Source{URI: index["Repo-URI"], Suite: index["Release"], Component: index["Component"]}
}

// guestSources keeps the sources that can work in a guest, without their credentials.
func guestSources(sources []Source) (kept []Source) {
	for _, source := range sources {
		if list, ok := strings.CutPrefix(source.URI, "mirror+file:"); ok {
			source.URI = firstMirror(list)
		}
		source.URI = redact(source.URI)
		if uriPattern.MatchString(source.URI) && namePattern.MatchString(source.Suite) && !slices.Contains(kept, source) {
			kept = append(kept, source)
		}
	}
	return kept
}

// firstMirror reads a list of mirrors, which cloud images use in place of an address.
func firstMirror(path string) string {
	list, _ := os.ReadFile(path)
	for line := range strings.Lines(string(list)) {
		if fields := strings.Fields(line); len(fields) > 0 && strings.HasPrefix(fields[0], "http") {
			return fields[0]
		}
	}
	return ""
}

func sourcesList(sources []Source, options string) string {
	var list strings.Builder
	for _, source := range sources {
		fmt.Fprintf(&list, "deb %s%s %s %s\n", options, source.URI, source.Suite, source.Component)
	}
	return list.String()
}
