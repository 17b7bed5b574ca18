package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const (
	defaultDrainTimeout = 10 * time.Minute
	drainPollInterval   = 250 * time.Millisecond
)

func nodeCommand(g *globals) *cobra.Command {
	inspect := reporting(g, &cobra.Command{Use: "inspect NODE", Short: "Describe a node, given by its ID or name", Args: takes(1, 1)},
		func(ctx context.Context, api *client.Client, args []string) (apiv1.Node, error) {
			return api.Node(ctx, args[0])
		},
		func(n apiv1.Node) error { return printTable(nodeDetails(n)) })
	undrain := reporting(g, &cobra.Command{Use: "undrain NODE", Short: "Let a node take sandboxes again", Args: takes(1, 1)},
		func(ctx context.Context, api *client.Client, args []string) (apiv1.Node, error) {
			return api.UndrainNode(ctx, args[0])
		}, printNode)
	remove := forEach(g, "rm", "Remove nodes that are lost or have no sandbox, and end their certificates", (*client.Client).DeleteNode)
	remove.Use = "rm NODE..."
	return group("node", "Manage a cluster's nodes",
		listing(g, "List nodes, in the order of their joining", (*client.Client).Nodes, nodeHeader, nodeRow),
		inspect, nodeTokenCommand(g), nodeDrainCommand(g), undrain, remove)
}

func nodeTokenCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "token", Short: "Mint a token with which any number of nodes may join, and print it", Args: takes(0, 0),
		Example: examples(`hutch node token --expires-in 10m >join-token`),
	}
	var r apiv1.CreateNodeTokenRequest
	command.Flags().Var(duration{(*time.Duration)(&r.ExpiresIn)}, "expires-in", "how long it is valid: 1h by default, and 24h at most")
	return reporting(g, command, func(ctx context.Context, api *client.Client, _ []string) (apiv1.NodeToken, error) {
		if command.Flags().Changed("expires-in") && r.ExpiresIn == 0 {
			return apiv1.NodeToken{}, errors.New("--expires-in: must not be 0")
		}
		return api.CreateNodeToken(ctx, r)
	}, func(t apiv1.NodeToken) error { return printLines(t.Token) })
}

func nodeDrainCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "drain NODE", Short: "Move a node's sandboxes to others, with their processes, and give it no new ones", Args: takes(1, 1),
		Long: "Move a node's sandboxes to others, with their processes, and give it no new ones. " +
			"It waits until none is left. If it gives up or is interrupted, the drain goes on until `hutch node undrain`.",
		Example: examples(`hutch node drain worker-3 --timeout 30m`),
	}
	timeout := defaultDrainTimeout
	command.Flags().Var(duration{&timeout}, "timeout", "fail if sandboxes are left after this long; 0 is never")
	noWait := command.Flags().Bool("no-wait", false, "return as soon as the drain has begun")
	command.MarkFlagsMutuallyExclusive("timeout", "no-wait")
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Node, error) {
		node, err := api.DrainNode(ctx, args[0])
		if err != nil || *noWait {
			return node, err
		}
		return awaitDrain(ctx, api, node, timeout)
	}, printNode)
}

// awaitDrain says how many sandboxes are left whenever that changes. A timeout of 0 is none.
func awaitDrain(ctx context.Context, api *client.Client, node apiv1.Node, timeout time.Duration) (apiv1.Node, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	for said := ""; node.Sandboxes > 0; {
		status := fmt.Sprintf("%s is %s, with %s left", node.Name, node.State, countSandboxes(node.Sandboxes))
		if node.State == apiv1.NodeLost {
			return node, fmt.Errorf("%s: nothing can be moved from it until it returns", status)
		} else if status != said {
			say("%s", status)
			said = status
		}
		select {
		case <-ctx.Done():
		case <-time.After(drainPollInterval):
		}
		latest, err := api.Node(ctx, node.ID)
		if err != nil && ctx.Err() != nil {
			return node, fmt.Errorf("%s still has %s after %s: the drain goes on", node.Name, countSandboxes(node.Sandboxes), duration{&timeout})
		} else if err != nil {
			return node, err
		}
		node = latest
	}
	return node, nil
}

func countSandboxes(count int) string {
	if count == 1 {
		return "1 sandbox"
	}
	return fmt.Sprint(count, " sandboxes")
}

var nodeHeader = []string{"NAME", "STATE", "SANDBOXES", "MEMORY (MiB)", "RUNTIMES", "VERSION", "LABELS"}

func printNode(n apiv1.Node) error { return printTable([][]string{nodeHeader, nodeRow(n)}) }

func nodeRow(n apiv1.Node) []string {
	memory, runtimes := "-", "-"
	if hasReport(n) {
		var names []string
		for _, r := range n.Runtimes {
			names = append(names, r.Runtime)
		}
		memory, runtimes = fmt.Sprintf("%d/%d", n.Memory.CommittedBytes>>20, n.Memory.BudgetBytes>>20), strings.Join(names, ",")
	}
	return []string{n.Name, string(n.State), fmt.Sprint(n.Sandboxes), memory, runtimes, n.Version, strings.Join(sortedPairs(n.Labels), ",")}
}

func hasReport(n apiv1.Node) bool { return n.CPUs > 0 }

func nodeDetails(n apiv1.Node) [][]string {
	rows := [][]string{
		{"id", n.ID},
		{"name", n.Name},
		{"state", string(n.State)},
		{"sandboxes", fmt.Sprint(n.Sandboxes)},
		{"version", n.Version},
		{"joined", localTime(&n.JoinedAt)},
		{"processor", n.CPU},
	}
	if hasReport(n) {
		rows = append(rows, []string{"processors", fmt.Sprint(n.CPUs)}, []string{"memory", describeMemory(n.Memory)})
	}
	for _, r := range n.Runtimes {
		rows = append(rows, []string{"runtime", fmt.Sprintf("%s (%s)", r.Runtime, r.Isolation)})
	}
	for _, label := range sortedPairs(n.Labels) {
		rows = append(rows, []string{"label", label})
	}
	return rows
}

// sortedPairs gives each entry as KEY=VALUE.
func sortedPairs[Value any](entries map[string]Value) (texts []string) {
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		texts = append(texts, fmt.Sprintf("%s=%v", key, entries[key]))
	}
	return texts
}
