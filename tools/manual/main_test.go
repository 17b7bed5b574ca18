package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
)

func TestTheReferencesAreCurrent(t *testing.T) {
	// A page that took any of these in would differ from the one that is committed.
	for _, name := range []string{"HOME", "HUTCH_DATA", "HUTCH_URL", "HUTCH_RUNTIME", "HUTCH_LISTEN"} {
		t.Setenv(name, "/elsewhere")
	}
	all, err := references()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range all {
		if got, _ := os.ReadFile(filepath.Join("../..", referenceFolder, name)); string(got) != want {
			t.Errorf("%s/%s is stale: run `make docs`", referenceFolder, name)
		}
	}
}

func TestEveryCommandHasAManPageOfTheSourcesDate(t *testing.T) {
	t.Setenv("SOURCE_DATE_EPOCH", "86399")
	folder := filepath.Join(t.TempDir(), "man1")
	if err := run(folder, false); err != nil {
		t.Fatal(err)
	}
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		page, err := os.ReadFile(filepath.Join(folder, slug(command)+".1"))
		if !command.Hidden && !strings.Contains(string(page), " 1 1970-01-01 ") {
			t.Errorf("%s: %v: %.80s", command.CommandPath(), err, page)
		}
		for _, below := range command.Commands() {
			visit(below)
		}
	}
	visit(commandTree())

	t.Setenv("SOURCE_DATE_EPOCH", "yesterday")
	if err := run(folder, false); err == nil {
		t.Error("a date that is no number was taken")
	}
}

func TestTextIsNeverTakenForMarkup(t *testing.T) {
	command := &cobra.Command{Use: "try", Long: ".one\n.two *.a <b> `*c`", Example: `  try 'a\n' --b`, Run: func(*cobra.Command, []string) {}}
	command.Flags().String("pick", "a|b", "one `NAME`, or $NAME")
	command.Flags().Bool("unseen", false, "")
	command.Flags().Lookup("unseen").Hidden = true
	var reference markdown
	addCommand(&reference, command)
	for page, parts := range map[string][]string{
		manPage(command, time.Time{}): {"\n\\&.one\n\\&.two", `try \(aqa\en\(aq \-\-b`},
		reference.String():            {"\\*.a \\<b> `*c`", "| `--pick NAME` | one NAME, or `$NAME` (default a\\|b) |"},
	} {
		for _, part := range parts {
			if !strings.Contains(page, part) || strings.Contains(page, "unseen") {
				t.Errorf("want %q, and no hidden flag, in\n%s", part, page)
			}
		}
	}
}

func TestAPathOfNoKnownTopicGetsItsOwn(t *testing.T) {
	for path, want := range map[string]string{"/gadgets/{id}:spin": "Gadgets", "/volumes/{volume}/files:read": "Volumes", "/sandboxes/{id}:fork": "Snapshots and forks"} {
		if _, got := topicOf(path); got != want {
			t.Errorf("%s is under %s, want %s", path, got, want)
		}
	}
}
