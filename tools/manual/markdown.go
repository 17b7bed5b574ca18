package main

import (
	"fmt"
	"regexp"
	"strings"
)

// markup is what Markdown would act on, or a span of code, within which it does not.
var markup = regexp.MustCompile("`[^`]*`|\\$[A-Z_]+|[*<~\\\\]")

// prose shows plain text as it is.
func prose(text string) string {
	return markup.ReplaceAllStringFunc(text, func(found string) string {
		switch found[0] {
		case '`':
			return found
		case '$':
			return code(found)
		default:
			return `\` + found
		}
	})
}

func code(text string) string { return "`" + text + "`" }

func linkTo(text, heading string) string {
	return fmt.Sprintf("[%s](#%s)", text, strings.ReplaceAll(strings.ToLower(heading), " ", "-"))
}

// markdown is a page, as its blocks.
type markdown []string

func (m *markdown) add(format string, args ...any) { *m = append(*m, fmt.Sprintf(format, args...)) }

func (m *markdown) addCode(language string, lines []string) {
	if len(lines) > 0 {
		m.add("```%s\n%s\n```", language, strings.Join(lines, "\n"))
	}
}

func (m *markdown) addTable(header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	lines := []string{tableRow(header), strings.Repeat("|---", len(header)) + "|"}
	for _, row := range rows {
		lines = append(lines, tableRow(row))
	}
	*m = append(*m, strings.Join(lines, "\n"))
}

var cellEscapes = strings.NewReplacer("|", `\|`, "\n", " ")

func tableRow(cells []string) string {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = cellEscapes.Replace(cell)
	}
	return "| " + strings.Join(escaped, " | ") + " |"
}

func (m markdown) String() string { return strings.Join(m, "\n\n") + "\n" }
