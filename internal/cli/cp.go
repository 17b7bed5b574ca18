package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func fileCommands(*globals) []*cobra.Command { return nil }

// copyFlags are run's --copy-in and --copy-out.
type copyFlags struct{}

func addCopyFlags(*pflag.FlagSet) *copyFlags { return &copyFlags{} }

// copyIn comes before the command, whose user and directory it takes.
func (*copyFlags) copyIn(context.Context, *client.Client, string, apiv1.CreateCommandRequest) error {
	return nil
}

// copyOut comes after the command has exited, with whatever code.
func (*copyFlags) copyOut(context.Context, *client.Client, string, apiv1.CreateCommandRequest) error {
	return nil
}
