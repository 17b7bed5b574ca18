// Package cli is the program hutch. All but serve, setup, doctor and migrate are clients of the API.
package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/config"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/version"
)

const (
	exitFailure = 1
	// The codes of run and exec, whose lower ones are the command's own.
	exitOwnFailure    = 125
	exitTimedOut      = 124
	exitNotExecutable = 126
	exitNotFound      = 127
	exitSignaled      = 128

	passesExitCode = "passes the exit code"
)

// exitError ends the program with a code, and with a message if it has a cause.
type exitError struct {
	cause error
	code  int
}

func (e exitError) Error() string { return fmt.Sprintf("exit code %d", e.code) }

// globals are the settings that every command has.
type globals struct {
	data, url, project, firecracker, config string
	file                                    config.File
}

// Main runs the program, and returns its exit code.
func Main(args []string) int {
	root := newRoot(slices.Contains(args, "--"))
	root.SetArgs(args)
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	code := exitFailure
	if exit, ok := errors.AsType[exitError](err); ok {
		code, err = exit.code, exit.cause
	} else if command.Annotations[passesExitCode] != "" {
		code = exitOwnFailure
	}
	if err != nil {
		say("%v", err)
	}
	return code
}

func newRoot(hasDash bool) *cobra.Command {
	var g globals
	root := &cobra.Command{
		Use:               "hutch",
		Short:             "Run commands in microVM sandboxes",
		Version:           version.String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return g.applySettings(command) },
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		// A pair may be a credential, which pflag would repeat.
		if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok && invalid.GetFlag().Value.Type() == new(pairs).Type() {
			err = fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
		}
		return fmt.Errorf("%w: see `%s --help`", err, command.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVar(&g.data, "data", datadir.Default, "the data folder")
	flags.StringVar(&g.url, "url", "", "a server to use, with the token in HUTCH_TOKEN, rather than the data folder's")
	flags.StringVar(&g.project, "project", "", "the project for the admin token to act in")
	flags.StringVar(&g.firecracker, "firecracker", "", "the Firecracker program")
	flags.StringVar(&g.config, configFlag, "", "the configuration `FILE`; by default "+config.DefaultPath+", if that exists")
	asSettings(flags, "data", "url", "project", "firecracker", configFlag)
	root.AddCommand(
		runCommand(&g, hasDash), createCommand(&g), execCommand(&g, hasDash), lsCommand(&g), inspectCommand(&g),
		rmCommand(&g), pauseCommand(&g), suspendCommand(&g), wakeCommand(&g),
		stopCommand(&g), startCommand(&g), updateCommand(&g), statsCommand(&g),
		codeCommand(&g), shellCommand(&g), attachCommand(&g), psCommand(&g), forwardCommand(&g), previewCommand(&g),
		networkCommand(&g), secretCommand(&g), volumeCommand(&g), serveCommand(&g), setupCommand(&g), doctorCommand(&g),
	)
	root.AddCommand(tokenCommand(&g), projectCommand(&g), auditCommand(&g), verifyCommand(&g), benchCommand(&g), envCommand(&g), mcpCommand(&g))
	root.AddCommand(versionCommand(), backupCommand(&g), restoreCommand(&g))
	root.AddCommand(consoleCommand(&g))
	root.AddCommand(webhookCommand(&g))
	root.AddCommand(statusCommand(&g))
	root.AddCommand(slices.Concat(snapshotCommands(&g), fileCommands(&g), templateCommands(&g))...)
	root.AddCommand(migrateCommand(&g), runsAsNode(&g, nodeCommand(&g)))
	arrangeHelp(root)
	return root
}

// group is a command that only has others.
func group(name, summary string, members ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use: name, Short: summary,
		// Without these, a mistyped subcommand would print the help and succeed.
		Args: cobra.NoArgs, RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(members...)
	return command
}

// takes checks the number of arguments, and shows the usage line rather than count them.
func takes(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", command.UseLine())
		}
		return nil
	}
}
