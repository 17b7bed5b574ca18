package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/mcp"
)

func mcpCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   "mcp",
		Short: "Give a model a sandbox, as an MCP server on stdin and stdout",
		Long: "Give a model a sandbox, as an MCP server on stdin and stdout. The sandbox is made at the first call of a tool, and deleted " +
			"when stdin ends. Only these flags say what it may reach.",
		Example: "  hutch mcp --memory 2048 --allow api.example.com:443",
		Args:    takes(0, 0),
	}
	flags := command.Flags()
	f := addSandboxFlags(flags)
	f.template = ""
	flags.Lookup("template").DefValue = ""
	flags.Lookup("template").Usage = "the template; by default code-interpreter if the server has it, or else base"
	flags.Lookup("idle-timeout").Usage = "how long the sandbox outlasts this program if that is killed: 5m by default, and 0 is for ever"
	flags.Lookup("idle-action").Usage = "delete (the default), or suspend, which acts between calls too"
	command.RunE = func(command *cobra.Command, _ []string) error {
		request, err := f.request()
		if err != nil {
			return err
		}
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		err = mcp.Serve(ctx, api, request, os.Stdin, exactStdout(), slog.New(slog.NewTextHandler(stderrLog(), nil)))
		return cmp.Or(context.Cause(ctx), err)
	}
	return command
}
