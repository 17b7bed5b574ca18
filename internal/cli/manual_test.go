package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

var (
	repository = os.DirFS("../..")

	codeBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	codeSpan  = regexp.MustCompile("`([^`]+)`")
	// A command starts a line, or follows an operator; before it may come sudo and variables.
	invocation = regexp.MustCompile(`(?m)(?:^|\$\(|[|;&] )\s*(?:\$ )?(?:sudo |\w+=[^\s(]* )*(?:[\w./]*/)?hutch( .*|$)`)
	shellWord  = regexp.MustCompile(`^ +((?:'[^']*'|"[^"]*"|\$\([^)]*\)|[^\s'"|;&<>()#])+)`)
)

// commandLines finds the arguments of each call of hutch in a script, with their quotes removed and nothing expanded.
func commandLines(script string) (all [][]string) {
	script = strings.ReplaceAll(script, "\\\n", " ")
	for at := invocation.FindStringSubmatchIndex(script); at != nil; at = invocation.FindStringSubmatchIndex(script) {
		script = script[at[2]:]
		args := []string{}
		for rest := script; shellWord.MatchString(rest); {
			word := shellWord.FindStringSubmatch(rest)
			rest = rest[len(word[0]):]
			if word[1] != "2" || !strings.HasPrefix(rest, ">") {
				args = append(args, strings.Trim(word[1], `'"`))
			}
		}
		all = append(all, args)
	}
	return all
}

// parse does all that a command does before it runs. A mention in a sentence may leave out arguments and values.
func parse(args []string, mention bool) error {
	root := newRoot(slices.Contains(args, "--"))
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	if mention {
		if at := slices.IndexFunc(args, func(word string) bool { return word == "COMMAND" || word == "…" }); at >= 0 {
			args = args[:at]
		}
	}
	command, rest, err := root.Find(args)
	if err != nil {
		return err
	}
	command.InitDefaultHelpFlag()
	err = command.ParseFlags(rest)
	if _, lacksValue := errors.AsType[*pflag.ValueRequiredError](err); mention && lacksValue {
		return nil
	}
	if help, _ := command.Flags().GetBool("help"); err != nil || help || mention && command.Flags().NArg() == 0 {
		return err
	} else if mention && !command.HasSubCommands() {
		return nil
	}
	return cmp.Or(command.ValidateArgs(command.Flags().Args()), command.ValidateRequiredFlags(), command.ValidateFlagGroups())
}

// faultsIn returns how many command lines a page has, and what is wrong with them.
func faultsIn(page string) (count int, faults []string) {
	try := func(script string, mention bool) {
		for _, args := range commandLines(script) {
			count++
			if err := parse(args, mention); err != nil {
				faults = append(faults, fmt.Sprintf("hutch %s: %v", strings.Join(args, " "), err))
			}
		}
	}
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		if slices.Contains([]string{"sh", "bash", "console"}, block[1]) {
			try(block[2], false)
		}
	}
	for _, span := range codeSpan.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		try(strings.ReplaceAll(span[1], "\n", " "), true)
	}
	return count, faults
}

func readPage(t *testing.T, path string) string {
	t.Helper()
	page, err := fs.ReadFile(repository, path)
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

// The reference has the commands' own examples, so those are checked too.
func TestEveryCommandLineInTheDocsParses(t *testing.T) {
	t.Setenv("API_KEY", "value") // which a bare `-e API_KEY` passes on
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/*.md"} {
		total := 0
		paths, _ := fs.Glob(repository, pattern)
		for _, path := range paths {
			count, faults := faultsIn(readPage(t, path))
			total += count
			for _, fault := range faults {
				t.Errorf("%s: %s", path, fault)
			}
		}
		if total == 0 {
			t.Errorf("found no command line in %s", pattern)
		}
	}
}

func TestAWrongCommandLineInADocIsFound(t *testing.T) {
	inBlock := func(script string) string { return "```sh\n" + script + "\n```\n" }
	for _, page := range []string{
		inBlock("sudo bin/hutch lss"), inBlock("id=$(hutch create --memroy 1)"), inBlock("hutch create --memory much"), inBlock("hutch exec $id"),
		inBlock("hutch shell $(sudo hutch create extra)"), inBlock("echo | A=1 hutch secret put A"), inBlock("hutch serve \\\n  --port 1"),
		inBlock(`eval "$(hutch env e3b)"`), inBlock("hutch ls -q --json"), "Run `hutch template\nlist`.", "Run `hutch doctor --fix`.",
	} {
		if _, faults := faultsIn(page); len(faults) != 1 {
			t.Errorf("%q has the faults %q", page, faults)
		}
	}
}

func TestTheMainCommandsHaveExamples(t *testing.T) {
	for _, path := range []string{"run", "exec", "create", "cp", "fork", "template import", "template build", "token create", "serve"} {
		command, _, _ := Commands().Find(strings.Fields(path))
		if !slices.ContainsFunc(commandLines(command.Example), func(args []string) bool { return finds(args, command) }) {
			t.Errorf("hutch %s has no example of itself", path)
		}
	}
}

func finds(args []string, command *cobra.Command) bool {
	found, _, err := command.Root().Find(args)
	return err == nil && found == command
}

// entries are the names in a part of the troubleshooting page that a pattern finds.
func entries(t *testing.T, heading string, entry *regexp.Regexp) (names []string) {
	_, part, _ := strings.Cut(readPage(t, "docs/"+troubleshootingPage), "\n## "+heading+"\n")
	part, _, _ = strings.Cut(part, "\n## ")
	for _, found := range entry.FindAllStringSubmatch(part, -1) {
		names = append(names, found[1])
	}
	return slices.Sorted(slices.Values(names))
}

func TestTroubleshootingHasAnEntryForEachOfDoctorsCodes(t *testing.T) {
	// With no agent no guest is tried, and each check still gives its finding.
	options := catalog.Options{Data: datadir.Dir(t.TempDir()), Agent: "/no/agent", QEMU: "/no/qemu", Firecracker: "/no/firecracker"}
	findings, err := examine(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	codes := map[string]bool{}
	for _, finding := range findings {
		codes[finding.Check] = true
	}
	if got, want := entries(t, "Doctor's codes", regexp.MustCompile("(?m)^### `(.*)`$")), slices.Sorted(maps.Keys(codes)); !slices.Equal(got, want) {
		t.Errorf("the page has %q,\nand doctor has %q", got, want)
	}
	if report := printed(t, func() error { return printFindings(findings) }); !regexp.MustCompile(troubleshootingPage + `.* agent\b`).MatchString(report) {
		t.Errorf("doctor does not point to the page:\n%s", report)
	}
}

func TestTroubleshootingHasAnEntryForEachOfTheAPIsCodes(t *testing.T) {
	var want []string
	for _, code := range apiv1.ErrorCode("").Values() {
		want = append(want, string(code))
	}
	slices.Sort(want)
	if got := entries(t, "API errors", regexp.MustCompile("(?m)^\\| \\d.*? \\| `(\\w+)` \\|")); !slices.Equal(got, want) {
		t.Errorf("the page has %q,\nand the API has %q", got, want)
	}
}
