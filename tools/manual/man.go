package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func manPages(root *cobra.Command, date time.Time) pages {
	all := pages{}
	for _, command := range family(root) {
		all[slug(command)+".1"] = manPage(command, date)
	}
	return all
}

func manPage(command *cobra.Command, date time.Time) string {
	var page strings.Builder
	// Hyphenating would break flags and names.
	fmt.Fprintf(&page, ".TH %s 1 %s hutch \"hutch manual\"\n.nh\n.ad l\n", roff(strings.ToUpper(slug(command))), date.Format(time.DateOnly))
	fmt.Fprintf(&page, ".SH NAME\n%s \\- %s\n", roff(slug(command)), roff(command.Short))
	fmt.Fprintf(&page, ".SH SYNOPSIS\n%s\n", strings.Join(inRoff(synopsis(command)), "\n.br\n"))
	fmt.Fprintf(&page, ".SH DESCRIPTION\n%s\n", strings.Join(inRoff(description(command)), "\n.PP\n"))
	writeManCommands(&page, command)
	writeManOptions(&page, "OPTIONS", options(command.LocalFlags()))
	writeManOptions(&page, "GLOBAL OPTIONS", options(command.InheritedFlags()))
	if lines := examples(command); len(lines) > 0 {
		fmt.Fprintf(&page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", strings.Join(inRoff(lines), "\n"))
	}
	if command.HasParent() {
		fmt.Fprintf(&page, ".SH SEE ALSO\n.BR %s (1)\n", roff(slug(command.Parent())))
	}
	return page.String()
}

func writeManCommands(page *strings.Builder, parent *cobra.Command) {
	if parent.HasAvailableSubCommands() {
		page.WriteString(".SH COMMANDS\n")
	}
	for _, s := range sections(parent) {
		if len(parent.Groups()) > 0 {
			fmt.Fprintf(page, ".SS %s\n", roff(s.title))
		}
		for _, command := range s.commands {
			fmt.Fprintf(page, ".TP\n.BR %s (1)\n%s\n", roff(slug(command)), roff(command.Short))
		}
	}
}

func writeManOptions(page *strings.Builder, title string, all []option) {
	if len(all) > 0 {
		fmt.Fprintf(page, ".SH %s\n", title)
	}
	for _, o := range all {
		fmt.Fprintf(page, ".TP\n\\fB%s\\fR", roff(o.names))
		if o.value != "" {
			fmt.Fprintf(page, " \\fI%s\\fR", roff(o.value))
		}
		fmt.Fprintf(page, "\n%s\n", roff(o.meaning))
	}
}

// roffEscapes keep each character as it is typed, so that an example can be pasted. A line that starts with a dot would be a request.
var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.")

func roff(text string) string { return roffEscapes.Replace("\n" + text)[1:] }

func inRoff(texts []string) []string {
	escaped := make([]string, len(texts))
	for i, text := range texts {
		escaped[i] = roff(text)
	}
	return escaped
}
