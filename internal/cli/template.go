package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/control"
)

func templateCommands(g *globals) []*cobra.Command {
	command := &cobra.Command{Use: "template", Short: "Import, build and manage templates"}
	command.AddCommand(buildCommands(g)...)
	return []*cobra.Command{command}
}

// addTemplateSettings adds the server's.
func addTemplateSettings(*pflag.FlagSet, *control.TemplateOptions) {}
