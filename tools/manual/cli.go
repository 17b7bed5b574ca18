package main

import (
	"strings"

	"github.com/spf13/cobra"
)

func cliReference(root *cobra.Command) string {
	var page markdown
	page.add("# CLI reference")
	page.add("Every command and flag, as `hutch COMMAND --help` and the man pages give them. " +
		"[The CLI](../cli.md) explains which server it uses, and its exit codes.")
	var groups [][]string
	for _, s := range sections(root) {
		var links []string
		for _, command := range s.commands {
			links = append(links, linkTo(code(command.Name()), slug(command)))
		}
		groups = append(groups, []string{s.title, strings.Join(links, ", ")})
	}
	page.addTable([]string{"Group", "Commands"}, groups)
	page.add("All of them take these flags. Wherever a flag names a variable, that sets it too, and the flag wins.")
	addOptions(&page, options(root.PersistentFlags()))
	for _, s := range sections(root) {
		page.add("## %s", s.title)
		for _, parent := range s.commands {
			for _, command := range family(parent) {
				addCommand(&page, command)
			}
		}
	}
	return page.String()
}

func addCommand(page *markdown, command *cobra.Command) {
	page.add("### %s", command.CommandPath())
	for _, paragraph := range description(command) {
		page.add("%s", prose(paragraph))
	}
	page.addCode("text", synopsis(command))
	addOptions(page, options(command.LocalFlags()))
	page.addCode("sh", examples(command))
}

func addOptions(page *markdown, all []option) {
	var rows [][]string
	for _, o := range all {
		rows = append(rows, []string{code(strings.TrimSpace(o.names + " " + o.value)), prose(o.meaning)})
	}
	page.addTable([]string{"Flag", "Meaning"}, rows)
}
