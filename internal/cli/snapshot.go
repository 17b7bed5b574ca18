package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func snapshotCommands(g *globals) []*cobra.Command {
	command := &cobra.Command{
		Use: "snapshot ID", Short: "Save a sandbox's memory, processes and files while it runs on, and print the snapshot's ID", Args: takes(1, 1),
		Example: examples(
			`hutch snapshot $id --label clean`,
			`hutch snapshot ls --sandbox $id`,
		),
	}
	var request apiv1.CreateSnapshotRequest
	command.Flags().StringVar(&request.Label, "label", "", "a name to roll back to")
	reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Snapshot, error) {
		return api.CreateSnapshot(ctx, args[0], request)
	}, func(s apiv1.Snapshot) error { return printLines(s.ID) })

	remove := forEach(g, "rm", "Delete snapshots", (*client.Client).DeleteSnapshot)
	remove.Use = "rm SNAPSHOT..."
	command.AddCommand(snapshotLsCommand(g), snapshotSaveCommand(g), remove,
		onSnapshot(g, "inspect", "Describe a snapshot", (*client.Client).Snapshot),
		onSnapshot(g, "compress", "Make a snapshot smaller on disk, until it is next used", (*client.Client).CompressSnapshot))
	return []*cobra.Command{command, rollbackCommand(g), forkCommand(g)}
}

func onSnapshot(g *globals, name, summary string, do func(*client.Client, context.Context, string) (apiv1.Snapshot, error)) *cobra.Command {
	return reporting(g, &cobra.Command{Use: name + " SNAPSHOT", Short: summary, Args: takes(1, 1)},
		func(ctx context.Context, api *client.Client, args []string) (apiv1.Snapshot, error) {
			return do(api, ctx, args[0])
		},
		func(s apiv1.Snapshot) error { return printTable([][]string{snapshotHeader, snapshotRow(s)}) })
}

func snapshotLsCommand(g *globals) *cobra.Command {
	var sandbox string
	command := listing(g, "List snapshots, newest first", func(api *client.Client, ctx context.Context) iter.Seq2[apiv1.Snapshot, error] {
		if sandbox != "" {
			return api.SnapshotsOf(ctx, sandbox)
		}
		return api.Snapshots(ctx)
	}, snapshotHeader, snapshotRow)
	command.Aliases = []string{"list"} // which would otherwise be taken for a sandbox
	command.Flags().StringVar(&sandbox, "sandbox", "", "only those of the sandbox with this `ID`")
	return command
}

var snapshotHeader = []string{"ID", "SANDBOX", "TYPE", "RUNTIME", "SIZE", "CREATED", "LABEL"}

func snapshotRow(s apiv1.Snapshot) []string {
	size := inMiB(s.SizeBytes)
	if s.Compressed {
		size += ", compressed"
	}
	return []string{s.ID, s.SandboxID, string(s.SnapshotType), s.Runtime, size, localTime(&s.CreatedAt), shown(s.Label)}
}

func snapshotSaveCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "save SNAPSHOT NAME[:TAG]", Short: "Make a template of a snapshot's files, and print its digest", Args: takes(2, 2)}
	startup := addStartupFlags(command.Flags())
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Template, error) {
		return api.SaveTemplate(ctx, args[0], apiv1.SaveTemplateRequest{Name: args[1], TemplateStartup: startup()})
	}, printDigests)
}

func rollbackCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "rollback ID SNAPSHOT", Short: "Take a sandbox back to a snapshot, by that one's ID or label", Args: takes(2, 2),
		Example: examples(`hutch rollback $id clean`),
	}
	noStart := command.Flags().Bool("no-start", false, "leave it suspended, or stopped")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		return api.Rollback(command.Context(), args[0], apiv1.RollbackRequest{SnapshotName: args[1], AutoRestart: !*noStart})
	}
	return command
}

func forkCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "fork ID", Short: "Make live copies of a sandbox, and print their IDs", Args: takes(1, 1),
		Example: examples(`hutch fork $id -n 3 --lifetime 10m`),
	}
	var request apiv1.ForkRequest
	var lifetime time.Duration
	env, metadata := pairs{inherit: true}, pairs{}
	flags := command.Flags()
	flags.IntVarP(&request.Count, "count", "n", 1, "how many")
	flags.StringVar(&request.Name, "name", "", "a name to know them by")
	flags.VarP(&env, "env", "e", "a further variable for their new commands; a bare KEY passes yours on")
	flags.Var(&metadata, "metadata", "a further label")
	flags.Var(duration{&lifetime}, "lifetime", "delete them this long from now, rather than when the source's ends")
	command.RunE = func(command *cobra.Command, args []string) error {
		if request.Count < 1 {
			return fmt.Errorf("-n: must be at least 1, not %d", request.Count)
		}
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		request.Env, request.Metadata, request.Lifetime = env.values, asMetadata(metadata.values), apiv1.Duration(lifetime)
		ids, err := api.Fork(context.WithoutCancel(ctx), args[0], request)
		// As with create, nobody has been told of them.
		if ctx.Err() != nil {
			for _, id := range ids {
				discard(ctx, api, id)
			}
			return context.Cause(ctx)
		}
		return errors.Join(printLines(ids...), err)
	}
	return command
}
