package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/cli"
)

func commandTree() *cobra.Command {
	root := cli.Commands()
	root.InitDefaultCompletionCmd()
	// cobra's own texts are laid out for a terminal alone.
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		for _, shell := range completion.Commands() {
			shell.Long = shell.Short + ". With --help it says how to load that."
		}
	}
	return root
}

// section is a part of a command's list of subcommands.
type section struct {
	title    string
	commands []*cobra.Command
}

// sections are a command's groups, and then its subcommands that have none.
func sections(parent *cobra.Command) (all []section) {
	for _, group := range append(slices.Clone(parent.Groups()), &cobra.Group{Title: "Other commands"}) {
		s := section{title: strings.TrimSuffix(group.Title, ":")}
		for _, command := range parent.Commands() {
			if command.GroupID == group.ID && command.IsAvailableCommand() {
				s.commands = append(s.commands, command)
			}
		}
		if len(s.commands) > 0 {
			all = append(all, s)
		}
	}
	return all
}

// family is a command and all that is below it.
func family(parent *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{parent}
	for _, s := range sections(parent) {
		for _, command := range s.commands {
			all = append(all, family(command)...)
		}
	}
	return all
}

// slug names both a command's man page and its place in the reference.
func slug(command *cobra.Command) string { return strings.ReplaceAll(command.CommandPath(), " ", "-") }

func synopsis(command *cobra.Command) (lines []string) {
	// A command that only groups others runs too, to print its help.
	if command.Runnable() && (!command.HasAvailableSubCommands() || command.HasAvailableLocalFlags()) {
		lines = append(lines, command.UseLine())
	}
	if command.HasAvailableSubCommands() {
		lines = append(lines, command.CommandPath()+" COMMAND")
	}
	return lines
}

func description(command *cobra.Command) (paragraphs []string) {
	if command.Long == "" {
		return []string{command.Short + "."}
	}
	return strings.Split(strings.TrimSpace(command.Long), "\n\n")
}

func examples(command *cobra.Command) (lines []string) {
	for line := range strings.Lines(command.Example) {
		lines = append(lines, strings.TrimPrefix(strings.TrimSuffix(line, "\n"), "  "))
	}
	return lines
}

// option is a flag, as a page shows it.
type option struct {
	names, value, meaning string
}

func options(flags *pflag.FlagSet) (all []option) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		o := option{names: "--" + flag.Name}
		if flag.Shorthand != "" {
			o.names = "-" + flag.Shorthand + ", " + o.names
		}
		o.value, o.meaning = pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "0", "false", "[]"}, flag.DefValue) {
			o.meaning += " (default " + flag.DefValue + ")"
		}
		all = append(all, o)
	})
	return all
}
