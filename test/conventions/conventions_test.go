package conventions

import (
	"cmp"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root         = "../.."
	module       = "github.com/hutch-sandbox/hutch/"
	maxFileLines = 600
)

// layers go from the top down. A package, with those in its folder, imports only from lower layers.
var layers = [][]string{
	{"cmd", "test", "tools"},
	{"internal/cli", "internal/testhost"},
	{"internal/verify", "internal/bench"},
	{"internal/server", "internal/setup"},
	{"internal/mcp", "internal/backup", "internal/relay"},
	{"client"},
	{"internal/api", "internal/e2b", "internal/console", "internal/doctor"},
	{"internal/front"},
	{"internal/control", "internal/openapi"},
	{"internal/fleet", "internal/member"},
	{"internal/audit", "internal/webhook", "internal/metrics", "internal/depot", "internal/uplink", "internal/steward"},
	{"internal/store", "internal/node", "internal/build"},
	{"internal/oci", "internal/dockerfile", "internal/gateway", "internal/interpreter", "internal/config"},
	{"internal/runtime/catalog", "internal/runtime/runtimetest"},
	{"internal/guest", "internal/runtime/qemu", "internal/runtime/firecracker", "internal/runtime/gvisor"},
	{"internal/runtime/microvm"},
	{"internal/runtime", "internal/image", "internal/kernel", "internal/agent", "internal/egress", "internal/secret"},
	{"internal/jail", "internal/parcel", "internal/document", "internal/blob", "internal/pki"},
	{"internal/cgroup"},
	{"internal/wire", "internal/mask", "internal/datadir", "internal/fsutil", "internal/tree", "internal/tunnel", "internal/admission", "internal/tracing"},
	{"internal/errs", "internal/packed", "internal/timing", "internal/keyed", "internal/version", "apiv1"},
}

// onlyImports is for code that goes into guests, or into users' programs.
var onlyImports = map[string][]string{
	"internal/agent": {"internal/wire", "internal/tree"},
	"client":         {"apiv1", "internal/packed", "internal/tunnel"},
}

// place returns the most exact entry of layers that holds a package.
func place(pkg string) (entry string, layer int) {
	for i, entries := range layers {
		for _, e := range entries {
			if strings.HasPrefix(pkg+"/", e+"/") && len(e) > len(entry) {
				entry, layer = e, i
			}
		}
	}
	return entry, layer
}

func eachFile(t *testing.T, suffix string, visit func(path, text string)) {
	t.Helper()
	visited := 0
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "testdata") {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(path, suffix) {
			return err
		}
		text, err := os.ReadFile(filepath.Join(root, path))
		visit(path, string(text))
		visited++
		return err
	})
	if err != nil || visited == 0 {
		t.Fatalf("after %d files: %v", visited, err)
	}
}

func TestSource(t *testing.T) {
	documented := map[string]bool{}
	eachFile(t, ".go", func(path, text string) {
		if lines := strings.Count(text, "\n"); lines > maxFileLines {
			t.Errorf("%s has %d lines: split it", path, lines)
		}
		if strings.HasSuffix(path, "_test.go") {
			return
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.ImportsOnly|parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		pkg := filepath.Dir(path)
		documented[pkg] = documented[pkg] || file.Doc != nil
		from, fromLayer := place(pkg)
		if from == "" {
			t.Errorf("%s is in no layer", pkg)
		}
		for _, spec := range file.Imports {
			imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			to, toLayer := place(imported)
			only, restricted := onlyImports[from]
			if ours && to != from && (toLayer <= fromLayer || restricted && !slices.Contains(only, to)) {
				t.Errorf("%s must not import %s", path, imported)
			}
		}
	})
	for pkg, has := range documented {
		if !has {
			t.Errorf("%s has no package comment", pkg)
		}
	}
}

func TestLinksInDocs(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`)
	heading, punctuation := regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	anchors := map[string]bool{}
	eachFile(t, ".md", func(path, text string) {
		for _, match := range heading.FindAllStringSubmatch(text, -1) {
			anchors[path+"#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")] = true
		}
	})
	eachFile(t, ".md", func(path, text string) {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(match[1], filepath.Base(path)))
			if _, err := os.Stat(filepath.Join(root, target)); err != nil {
				t.Errorf("%s links to %s: %v", path, match[1], err)
			} else if match[2] != "" && !anchors[target+match[2]] {
				t.Errorf("%s links to %s%s, which is no heading", path, target, match[2])
			}
		}
	})
}

func TestTheManualsIndexListsEveryPage(t *testing.T) {
	index, err := os.ReadFile(filepath.Join(root, "docs/README.md"))
	if err != nil {
		t.Fatal(err)
	}
	eachFile(t, ".md", func(path, _ string) {
		if page, inDocs := strings.CutPrefix(path, "docs/"); inDocs && page != "README.md" && !strings.Contains(string(index), "]("+page+")") {
			t.Errorf("docs/README.md does not list %s", page)
		}
	})
}

func TestEachTestThatADocNamesExists(t *testing.T) {
	var tests strings.Builder
	eachFile(t, "_test.go", func(_, text string) { tests.WriteString(text) })
	named := regexp.MustCompile("`((?:Test|Fuzz)\\w+)`")
	eachFile(t, ".md", func(path, text string) {
		for _, match := range named.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "\nfunc "+match[1]+"(") {
				t.Errorf("%s names %s", path, match[1])
			}
		}
	})
}
