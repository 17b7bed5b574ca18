package cli

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/config"
	"github.com/hutch-sandbox/hutch/internal/datadir"
)

const exampleFile = "../../packaging/hutch.toml"

var updateExample = flag.Bool("update-example", false, "write the settings in "+exampleFile+" anew")

// configured returns the flags of a command as it would run, with that text in the file.
func configured(t *testing.T, text, args string) (*pflag.FlagSet, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "hutch.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	root := newRoot(false)
	command, _, err := root.Find(strings.Fields(args))
	if err != nil {
		t.Fatal(err)
	}
	command.RunE = func(*cobra.Command, []string) error { return nil }
	root.SetArgs(append(strings.Fields(args), "--config", path))
	return command.Flags(), root.Execute()
}

func withoutVariables(t *testing.T) {
	eachKey(newRoot(false), func(flag *pflag.Flag) { t.Setenv(flag.Annotations[variableAnnotation][0], "") })
}

func TestTheFileGivesWhatNoFlagOrVariableDoes(t *testing.T) {
	withoutVariables(t)
	t.Setenv("HUTCH_LISTEN", "variable")
	t.Setenv("HUTCH_DATA_LISTEN", "variable")
	const text = `listen = "file"
		data_listen = "file"
		preview_listen = "file"
		data = "/data"
		runtime = "qemu"
		require_isolation = "vm"
		require_pinned = true
		runtime_alias = { fc = "qemu" }
		insecure_registry = ["a,b", "c"]
		qemu = "qemu-kvm"
		overcommit = 3
		linger = 90
		audit_retention = "1d"
		kernel = "/vmlinux"
		max_copy_mib = 7`
	for args, want := range map[string]map[string]string{
		"serve --listen flag": {
			"listen": "flag", "data-listen": "variable", "preview-listen": "file", "data": "/data", "runtime": "qemu", "require-pinned": "true",
			"runtime-alias": "[fc=qemu]", "insecure-registry": `["a,b",c]`, "qemu": "qemu-kvm", "overcommit": "3", "linger": "1m30s", "audit-retention": "1d",
		},
		"doctor":              {"data": "/data", "runtime": "qemu"},
		"setup":               {"data": "/data", "kernel": "/vmlinux"},
		"cp a b":              {"max-copy-mib": "7"},
		"create":              {"data": "/data", "runtime": "", "require-isolation": ""},
		"template import a b": {"require-pinned": "false"},
	} {
		flags, err := configured(t, text, args)
		for name, value := range want {
			if got := flags.Lookup(name).Value.String(); got != value || err != nil {
				t.Errorf("%s: --%s is %q, want %q: %v", args, name, got, value, err)
			}
		}
	}
}

func TestAPathStartsAtTheFilesFolder(t *testing.T) {
	withoutVariables(t)
	flags, err := configured(t, "data = 'here'\nqemu = './here'", "serve")
	want := filepath.Join(filepath.Dir(flags.Lookup(configFlag).Value.String()), "here")
	if data, qemu := flags.Lookup("data").Value.String(), flags.Lookup("qemu").Value.String(); data != want || qemu != want || err != nil {
		t.Errorf("got %s and %s, want %s: %v", data, qemu, want, err)
	}
}

func TestABadValueInTheFileIsPlaced(t *testing.T) {
	withoutVariables(t)
	for text, want := range map[string]string{
		"\nlinger = 'soon'":  `line 2: linger: "soon" is not a duration`,
		"memory_budget = -1": "line 1: memory_budget: -1 is out of its range",
		"config = 'other'":   "no such setting",
		"on_demand = true":   "no such setting",
	} {
		if _, err := configured(t, text, "serve"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, err := configured(t, "not TOML", "version"); err != nil {
		t.Errorf("version needs the file: %v", err)
	}
}

func defaultInTOML(flag *pflag.Flag) string {
	switch kindOf(flag) {
	case config.Text, config.TextOrNumber:
		return strconv.Quote(flag.DefValue)
	case config.Pairs:
		return "{}"
	default:
		return flag.DefValue
	}
}

func exampleSettings(root *cobra.Command) string {
	var text strings.Builder
	listed := map[string]bool{}
	list := func(heading string, command *cobra.Command) {
		fmt.Fprintf(&text, "\n### %s\n", heading)
		eachKey(command, func(flag *pflag.Flag) {
			if usage, _, _ := strings.Cut(strings.ReplaceAll(flag.Usage, "`", ""), " [$"); !listed[flag.Name] {
				fmt.Fprintf(&text, "\n# %s\n#%s = %s\n", usage, keyOf(flag), defaultInTOML(flag))
			}
			listed[flag.Name] = true
		})
	}
	globals := &cobra.Command{}
	globals.Flags().AddFlagSet(root.PersistentFlags())
	list("Every command", globals)
	for _, part := range [][2]string{{"The server", "serve"}, {"hutch setup", "setup"}} {
		command, _, _ := root.Find(part[1:])
		list(part[0], command)
	}
	list("Clients", root)
	return text.String()
}

func TestTheExampleHasEachSettingWithItsDefault(t *testing.T) {
	withoutVariables(t)
	shipped, err := os.ReadFile(exampleFile)
	if err != nil {
		t.Fatal(err)
	}
	text := string(shipped)
	const lastHeading = "\n### The network"
	head, _, _ := strings.Cut(text, "\n### ")
	_, network, _ := strings.Cut(text, lastHeading)
	settings := exampleSettings(newRoot(false))
	if want := head + settings + lastHeading + network; *updateExample {
		if err := os.WriteFile(exampleFile, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if text != want {
		t.Error("the example is out of date: run `go test ./internal/cli -run TestTheExample -update-example`")
	}
	uncommented := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(settings, "$1")
	for _, args := range []string{"serve", "setup", "cp a b"} {
		flags, err := configured(t, uncommented, args)
		flags.VisitAll(func(flag *pflag.Flag) {
			if err != nil || isKey(flag) && flag.Value.String() != flag.DefValue {
				t.Errorf("%s: --%s is %q, want %q: %v", args, flag.Name, flag.Value, flag.DefValue, err)
			}
		})
	}
}

func TestARefusedPairIsNotRepeated(t *testing.T) {
	if _, err := configured(t, "", "serve --trace-header Key:private"); err == nil || !strings.HasPrefix(err.Error(), "--trace-header: it must be") {
		t.Errorf("got %v", err)
	}
}

func TestNoServerIsStartedWithAConfigurationThatItCannotReadAgain(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	g := globals{file: config.File{Path: pipe}}
	if _, err := g.startServer(datadir.Dir(pipe)); err == nil || !strings.Contains(err.Error(), "give --config a file") {
		t.Errorf("got %v", err)
	}
}

func TestTheOnDemandServerFindsTheClientsRelativePaths(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, c := range [][3]string{{"HUTCH_SECRETS_KEY", "key", dir + "/key"}, {"PGPASSFILE", "/a", "/a"}, {"PGPASSFILE", "", ""}, {"HUTCH_QEMU", "qemu", "qemu"}} {
		if t.Setenv(c[0], c[1]); !slices.Contains(serverEnvironment(), c[0]+"="+c[2]) {
			t.Errorf("%s=%s did not become %q", c[0], c[1], c[2])
		}
	}
}
