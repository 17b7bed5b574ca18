package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func volumeCommand(g *globals) *cobra.Command {
	remove := forEach(g, "rm", "Delete volumes that no sandbox has, with their files", (*client.Client).DeleteVolume)
	remove.Use = "rm NAME..."
	inspect := reporting(g, &cobra.Command{Use: "inspect NAME", Short: "Describe a volume", Args: takes(1, 1)},
		func(ctx context.Context, api *client.Client, args []string) (apiv1.Volume, error) {
			return api.Volume(ctx, args[0])
		},
		func(v apiv1.Volume) error { return printTable([][]string{volumeHeader, volumeRow(v)}) })
	return group("volume", "Keep files that outlive sandboxes",
		volumeCreateCommand(g), listing(g, "List volumes", (*client.Client).Volumes, volumeHeader, volumeRow), inspect, remove)
}

func volumeCreateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "create NAME", Short: "Create an empty volume, and print its ID", Args: takes(1, 1),
		Example: examples(
			`hutch volume create data --size 2048`,
			`hutch run --volume data:/data -- touch /data/note`,
		),
	}
	flags := command.Flags()
	sizeMiB := flags.Int("size", 0, "its size, in `MiB`; by default 1024")
	runtimeName := flags.String("runtime", "", "the runtime that it is for; one for firecracker or qemu serves both; by default the server's")
	asSettings(flags, "runtime")
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Volume, error) {
		return api.CreateVolume(ctx, apiv1.CreateVolumeRequest{Name: args[0], SizeMiB: given(flags, "size", sizeMiB), Runtime: *runtimeName})
	}, func(v apiv1.Volume) error { return printLines(v.ID) })
}

var volumeHeader = []string{"NAME", "SIZE", "RUNTIME", "CREATED", "HOLDERS"}

func volumeRow(v apiv1.Volume) []string {
	var holders []string
	for _, holder := range v.Holders {
		name := "a sandbox"
		if holder.SandboxID != nil {
			name = *holder.SandboxID
		}
		if holder.ReadOnly {
			name += " (ro)"
		}
		holders = append(holders, name)
	}
	return []string{v.Name, strconv.Itoa(v.SizeMiB) + " MiB", v.Runtime, localTime(&v.CreatedAt), strings.Join(holders, ", ")}
}

// parseMounts reads the values of --volume. A path can have no colon, so that a mistyped :ro is not taken for a part of it.
func parseMounts(values []string) (mounts []apiv1.VolumeMount, _ error) {
	for _, value := range values {
		rest, readOnly := strings.CutSuffix(value, ":ro")
		name, path, found := strings.Cut(rest, ":")
		if !found || strings.Contains(path, ":") {
			return nil, fmt.Errorf("--volume: %q is not NAME:PATH or NAME:PATH:ro", value)
		}
		mounts = append(mounts, apiv1.VolumeMount{Name: name, Path: path, ReadOnly: readOnly})
	}
	return mounts, nil
}
