package cli

import (
	"context"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func rmCommand(g *globals) *cobra.Command {
	return forEach(g, "rm", "Delete sandboxes, with their files and processes", (*client.Client).Delete)
}

func pauseCommand(g *globals) *cobra.Command {
	return forEach(g, "pause", "Stop sandboxes' processors, and keep them in memory", (*client.Client).Pause)
}

func suspendCommand(g *globals) *cobra.Command {
	return forEach(g, "suspend", "Save sandboxes to disk, and free their memory", (*client.Client).Suspend)
}

func wakeCommand(g *globals) *cobra.Command {
	var request apiv1.WakeRequest
	command := forEach(g, "wake", "Make sandboxes run again",
		func(api *client.Client, ctx context.Context, id string) error { return api.Wake(ctx, id, request) })
	command.Flags().BoolVar(&request.DiscardMemory, "discard-memory", false, "start a suspended one from its files alone")
	return command
}

func stopCommand(g *globals) *cobra.Command {
	var force bool
	command := forEach(g, "stop", "End sandboxes' processes, and keep their files",
		func(api *client.Client, ctx context.Context, id string) error {
			if force {
				return api.ForceStop(ctx, id)
			}
			return api.Stop(ctx, id)
		})
	command.Flags().BoolVarP(&force, "force", "f", false, "do not wait for what is not on disk yet")
	return command
}

func startCommand(g *globals) *cobra.Command {
	return forEach(g, "start", "Make sandboxes run, from their files if they have stopped", (*client.Client).Start)
}

func updateCommand(g *globals) *cobra.Command {
	var command *cobra.Command
	var name string
	var metadata pairs
	var network *networkFlags
	var lifetime, idleTimeout time.Duration
	command = forEach(g, "update", "Change sandboxes' settings", func(api *client.Client, ctx context.Context, id string) error {
		request := apiv1.UpdateSandboxRequest{Metadata: asMetadata(metadata.values), Lifetime: apiv1.Duration(lifetime)}
		if command.Flags().Changed("name") {
			request.Name = &name
		}
		if policy, err := network.policy(); err != nil {
			return err
		} else if policy != nil {
			request.NetworkPolicy = &apiv1.NetworkPolicyUpdate{Mode: "set", Policy: policy}
		}
		if idleTimeout != 0 {
			if _, err := api.SetTimeout(ctx, id, apiv1.SetTimeoutRequest{Timeout: apiv1.Duration(idleTimeout)}); err != nil {
				return err
			}
		} else if command.Flags().Changed("idle-timeout") {
			request.AutoLifecycle = &apiv1.AutoLifecycleUpdate{Mode: "set", Policy: &apiv1.AutoLifecycle{}}
		}
		return api.Update(ctx, id, request)
	})
	flags := command.Flags()
	flags.StringVar(&name, "name", "", "a name to know it by")
	flags.Var(&metadata, "metadata", "a label; those that are given replace all that it has")
	flags.Var(duration{&lifetime}, "lifetime", "delete it this long from now")
	flags.Var(duration{&idleTimeout}, "idle-timeout", "suspend or delete it once it has been unused for this long; 0 is never")
	network = addNetworkFlags(flags)
	command.Long = "Change sandboxes' settings. The network's flags together replace the whole of the policy."
	command.Example = examples("hutch update $id --lifetime 1h", "hutch update $id --allow example.com:443")
	command.MarkFlagsOneRequired(append([]string{"name", "metadata", "lifetime", "idle-timeout"}, networkFlagNames...)...)
	return command
}

// forEach goes on past one that fails.
func forEach(g *globals, name, summary string, change func(*client.Client, context.Context, string) error) *cobra.Command {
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
