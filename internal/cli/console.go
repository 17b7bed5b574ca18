package cli

import (
	"time"

	"github.com/spf13/cobra"
)

func consoleCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "console", Short: "Print a link that signs a browser in to the web console", Args: takes(0, 0)}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		link, err := api.ConsoleLink(command.Context())
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(link)
		}
		defer hint("the link works once, until " + link.ExpiresAt.Local().Format(time.TimeOnly))
		return printLines(link.URL)
	}
	return command
}
