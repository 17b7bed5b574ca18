package cli

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
)

// hostile has an escape, a title, a bell, a backspace, DEL, C1's CSI, marks of direction, a tag, and the ways to end a line or a cell.
const hostile = "é\x1b[2J\x1b]0;x\a\b\x7f\u009b\u202e\u2066\u061c\U000e0041\u2028\u0085\v\f\r\t\nhutch: end"

var steering = regexp.MustCompile(`[^\PC\n]|\p{Zl}|\p{Zp}`)

func TestOnlyOutputGoPrints(t *testing.T) {
	printing := regexp.MustCompile(`^(os\.(Stdout|Stderr)|fmt\.Print\w*|log\.(Print|Fatal)\w*|\w+\.(Print(f|ln)?|PrintErr\w*|OutOrStd\w+|ErrOrStderr))$`)
	passingThrough := []string{"passthrough.go", "code.go", "cp_copy.go", "mcp.go", "backup.go"}
	paths, _ := filepath.Glob("*.go")
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return path == "output.go" || strings.HasSuffix(path, "_test.go") }) {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if expression, ok := node.(ast.Expr); ok {
				name := types.ExprString(expression)
				if printing.MatchString(name) || (name == "exactStdout" || name == "exactStderr") && !slices.Contains(passingThrough, path) {
					t.Errorf("%s: in place of %s, use printLines, printTable, printJSON, say or stderrLog", files.Position(node.Pos()), name)
				}
			}
		}
	}
}

// printed returns what goes to stdout and stderr.
func printed(t *testing.T, show func() error) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "terminal"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stdout, stderr := os.Stdout, os.Stderr
	os.Stdout, os.Stderr = file, file
	err = show()
	os.Stdout, os.Stderr = stdout, stderr
	text, readErr := os.ReadFile(file.Name())
	if err != nil || readErr != nil {
		t.Fatal(err, readErr)
	}
	return string(text)
}

func TestNoTextSteersTheTerminalOrAddsALine(t *testing.T) {
	const text = hostile + "\x9b\xff"
	inBuild := func(event apiv1.BuildEvent) func() error {
		return func() error { return (&buildLog{out: stderrLog()}).show(event) }
	}
	for name, c := range map[string]struct {
		lines int
		show  func() error
	}{
		"a line":       {1, func() error { return printLines(text) }},
		"a table":      {2, func() error { return printTable([][]string{{"A", "B"}, {text, text}}) }},
		"JSON":         {1, func() error { return printJSONLine(map[string]string{text: text}) }},
		"an error":     {2, func() error { say("%s", text); return nil }},
		"a status":     {0, func() error { drawStatus(text); return nil }},
		"audit":        {1, func() error { return printAuditLine(apiv1.AuditRecord{Details: map[string]string{text: text}}) }},
		"a build step": {1, inBuild(apiv1.BuildEvent{Type: apiv1.BuildStep, Text: text})},
	} {
		got := strings.TrimPrefix(printed(t, c.show), eraseLine)
		if steering.MatchString(got) || !utf8.ValidString(got) || strings.Count(got, "\n") != c.lines || strings.Contains(got, "\nhutch:") ||
			!strings.Contains(got, "é") || !strings.Contains(got, "end") {
			t.Errorf("%s: %q", name, got)
		}
	}
	if got := printed(t, func() error { say("a:\n\tb"); return nil }); got != "hutch: a:\n  b\n" {
		t.Errorf("an indented error: %q", got)
	}
	if got := printed(t, inBuild(apiv1.BuildEvent{Data: []byte("a\x1b[1m\tb\r\n10%\r20%\n")})); got != "a\ufffd[1m\tb\n10%\n20%\n" {
		t.Errorf("a step's output: %q", got)
	}
}

func TestEscapingJSONChangesNoValue(t *testing.T) {
	var got map[string]string
	text := printed(t, func() error { return printJSON(map[string]string{hostile: hostile}) })
	if err := json.Unmarshal([]byte(text), &got); err != nil || got[hostile] != hostile || steering.MatchString(text) {
		t.Errorf("%q gives %q, %v", text, got, err)
	}
}

func TestALogIsTheSameHoweverItIsSplit(t *testing.T) {
	piece := rapid.OneOf(rapid.SliceOfN(rapid.Byte(), 0, 4), rapid.SampledFrom([][]byte{[]byte(hostile), []byte("\r\n"), []byte("日本")}))
	rapid.Check(t, func(t *rapid.T) {
		data := slices.Concat(rapid.SliceOf(piece).Draw(t, "pieces")...)
		var whole, split strings.Builder
		_, _ = (&textWriter{out: &whole}).Write(data)
		w := &textWriter{out: &split}
		for part := range slices.Chunk(data, rapid.IntRange(1, 5).Draw(t, "size")) {
			_, _ = w.Write(part)
		}
		if got := split.String(); got != whole.String() || !utf8.ValidString(got) || steering.MatchString(strings.ReplaceAll(got, "\t", "")) {
			t.Fatalf("%q in parts, and %q whole", got, whole.String())
		}
	})
}
