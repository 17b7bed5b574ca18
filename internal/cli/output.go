package cli

// All that the CLI prints goes through this file, and a test keeps it so. Users and guests choose names, messages and
// logs, and none of those may steer a terminal, or pass for another line or column.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// eraseLine goes back to the start of a terminal's line, and clears it.
const eraseLine = "\r\x1b[K"

// exactStdout and exactStderr are only for bytes that the user asked for as they are: a command's output, a file, a protocol.
func exactStdout() *os.File { return os.Stdout }
func exactStderr() *os.File { return os.Stderr }

// printable replaces all that is not a visible character or a space: controls, marks of direction, and bytes that are not UTF-8.
func printable(text string) string { return strings.Map(printableRune, text) }

func printableRune(r rune) rune {
	if unicode.IsGraphic(r) {
		return r
	}
	return unicode.ReplacementChar
}

// say writes hutch's own words, which never go to stdout. Only the first line starts at the margin.
func say(format string, args ...any) {
	lines := strings.Split(fmt.Sprintf(format, args...), "\n")
	for i, line := range lines {
		// Some libraries indent their errors' further lines with a tab.
		if lines[i] = printable(strings.TrimLeft(line, "\t")); i > 0 && !strings.HasPrefix(lines[i], "  ") {
			lines[i] = "  " + lines[i]
		}
	}
	fmt.Fprintln(os.Stderr, "hutch:", strings.Join(lines, "\n"))
}

// hint is say, for a person at a terminal. A program gets a command's stderr and nothing else.
func hint(text string) {
	if term.IsTerminal(unix.Stderr) {
		say("%s", text)
	}
}

// printLines gives each text one line, whatever it holds.
func printLines(lines ...string) error {
	for _, line := range lines {
		if _, err := fmt.Println(printable(line)); err != nil {
			return err
		}
	}
	return nil
}

func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

func printJSON(value any) error { return printIndented(value, "  ") }

func printJSONLine[Item any](item Item) error { return printIndented(item, "") }

// printIndented also escapes the controls that JSON allows in a string, which changes no value.
func printIndented(value any, indent string) error {
	var plain, escaped bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range plain.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	_, err := escaped.WriteTo(os.Stdout)
	return err
}

// drawStatus replaces the line that a terminal's cursor is on.
func drawStatus(text string) {
	line := []rune(printable(text))
	// A line that wraps could not be erased.
	if width, _, err := term.GetSize(unix.Stderr); err == nil && width > 0 {
		line = line[:min(len(line), width-1)]
	}
	fmt.Fprint(os.Stderr, eraseLine, string(line))
}

// stderrLog is for text that comes as a stream, such as a log.
func stderrLog() io.Writer { return &textWriter{out: os.Stderr} }

// textWriter passes on printable text, with its lines and tabs. A carriage return, which could hide a line, ends that instead.
type textWriter struct {
	mu          sync.Mutex
	out         io.Writer
	unfinished  []byte // a character that the last write began
	afterReturn bool
}

func (w *textWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var text []byte
	for w.unfinished = append(w.unfinished, p...); utf8.FullRune(w.unfinished); {
		r, size := utf8.DecodeRune(w.unfinished)
		switch {
		case r == '\n' && w.afterReturn:
		case r == '\n', r == '\r':
			text = append(text, '\n')
		case r == '\t':
			text = append(text, '\t')
		default:
			text = utf8.AppendRune(text, printableRune(r))
		}
		w.unfinished, w.afterReturn = w.unfinished[size:], r == '\r'
	}
	if _, err := w.out.Write(text); err != nil {
		return 0, err
	}
	return len(p), nil
}
