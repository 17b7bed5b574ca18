package cli

import (
	"context"
	"math"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func rmCommand(g *globals) *cobra.Command {
	return forEachSandbox(g, "rm", "Delete sandboxes, with their files and processes", (*client.Client).Delete)
}

func pauseCommand(g *globals) *cobra.Command {
	return forEachSandbox(g, "pause", "Stop sandboxes' processors, and keep them in memory", (*client.Client).Pause)
}

func suspendCommand(g *globals) *cobra.Command {
	return forEachSandbox(g, "suspend", "Save sandboxes to disk, and free their memory", (*client.Client).Suspend)
}

func wakeCommand(g *globals) *cobra.Command {
	var request apiv1.WakeRequest
	command := forEachSandbox(g, "wake", "Make sandboxes run again",
		func(api *client.Client, ctx context.Context, id string) error { return api.Wake(ctx, id, request) })
	command.Flags().BoolVar(&request.DiscardMemory, "discard-memory", false, "start a suspended one from its files alone")
	return command
}

// forEachSandbox goes on past one that fails.
func forEachSandbox(g *globals, name, summary string, change func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " ID...", Short: summary, Args: takes(1, math.MaxInt),
		RunE: func(command *cobra.Command, ids []string) error {
			api, err := g.connect(command.Context())
			if err != nil {
				return err
			}
			for _, id := range ids {
				if failure := change(api, command.Context(), id); failure != nil {
					say("%v", failure)
					err = exitError{code: exitFailure}
				}
			}
			return err
		},
	}
}
