// Package dockerfile reads a Dockerfile, and works out what each of its steps asks for. It runs nothing, and opens no
// file.
//
// The grammar is BuildKit's own. What hutch cannot do of it is refused by name, before any step runs.
package dockerfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/hutch-sandbox/hutch/internal/errs"
)

// The limits of a Dockerfile. docs/builds.md lists them.
const (
	MaxBytes        = 1 << 20 // of a .dockerignore too
	maxInstructions = 1000

	maxShownRunes = 200
)

// Step is one instruction.
type Step struct {
	// Line is where it starts. For an ONBUILD trigger, that is the line of the FROM.
	Line int
	// Text is its first line, shortened, with the instruction in capitals.
	Text string

	command any // an *instructions.Stage, or an instructions.Command
	escape  rune
}

// Blame names the step as the cause of err.
func (s Step) Blame(err error) error {
	cause := errs.From(err)
	blamed := errs.New(cause.Class, "Dockerfile line %d, %s: %w", s.Line, s.Text, err)
	blamed.Details = cause.Details
	return blamed.With("line", fmt.Sprint(s.Line))
}

func invalid(format string, args ...any) error { return errs.New(errs.Invalid, format, args...) }

// cleanText undoes what editors and shells on Windows do to a file. The parser would keep a CR in a heredoc, where it
// breaks every line of a script.
func cleanText(name string, data []byte) ([]byte, error) {
	if len(data) > MaxBytes {
		return nil, errs.New(errs.TooLarge, "the %s is over the limit of %d MiB", name, MaxBytes>>20)
	}
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(data, []byte(mark)) && len(data)%2 == 0 {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			data = []byte(string(utf16.Decode(units)))
		}
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, invalid("the %s is not text: save it as UTF-8", name)
	}
	data = bytes.TrimLeft(data, "\ufeff")
	if !bytes.Contains(data, []byte("\n")) {
		return bytes.ReplaceAll(data, []byte("\r"), []byte("\n")), nil
	}
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), nil
}

func parse(text []byte) ([]Step, error) {
	if frontend, _, _, named := parser.DetectSyntax(text); named && !isStandardFrontend(frontend) {
		return nil, invalid("the Dockerfile's syntax=%.100s names another frontend, and hutch reads only docker/dockerfile", frontend)
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil && strings.Contains(err.Error(), "unterminated heredoc") {
		err = fmt.Errorf("%w: end it with a line that has only its delimiter, and no space before or after", err)
	}
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		return nil, invalid("Dockerfile line %d: %.300v", max(1, located.Locations[0][0].Start.Line), err)
	} else if err != nil {
		return nil, invalid("the Dockerfile cannot be read: %.300v", err)
	} else if len(parsed.AST.Children) > maxInstructions {
		return nil, errs.New(errs.TooLarge, "the Dockerfile has over %d instructions: merge some", maxInstructions)
	}
	steps := make([]Step, len(parsed.AST.Children))
	for i, node := range parsed.AST.Children {
		steps[i] = Step{Line: node.StartLine, Text: Shown(node.Original), escape: parsed.EscapeToken}
		if err := checkFlags(node.Value, node.Flags); err != nil {
			return nil, steps[i].Blame(err)
		}
		if steps[i].command, err = instructions.ParseInstruction(node); err != nil {
			return nil, steps[i].Blame(invalid("%.300v", err))
		}
		if !utf8.ValidString(fmt.Sprint(node.Original, node.Heredocs)) {
			return nil, steps[i].Blame(invalid("it is not UTF-8: save the file in that encoding"))
		}
	}
	return steps, nil
}

func isStandardFrontend(reference string) bool {
	name, _, _ := strings.Cut(strings.ReplaceAll(reference, "@", ":"), ":")
	name = strings.TrimSuffix(strings.TrimPrefix(name, "docker.io/"), "-upstream")
	return name == "docker/dockerfile"
}

// Shown is an instruction as logs and errors name it: on one line, and shortened.
func Shown(line string) string {
	words := strings.Fields(strings.ToValidUTF8(line, "\ufffd"))
	if len(words) > 0 {
		words[0] = strings.ToUpper(words[0])
	}
	text := []rune(strings.Join(words, " "))
	if len(text) > maxShownRunes {
		return string(text[:maxShownRunes]) + "…"
	}
	return string(text)
}
