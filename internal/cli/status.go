package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func statusCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Describe the server: its capacity, sandboxes, pools and warnings", Args: takes(0, 0)}
	return reporting(g, command,
		func(ctx context.Context, api *client.Client, _ []string) (apiv1.Host, error) { return api.Host(ctx) },
		func(host apiv1.Host) error { return printTable(statusRows(host)) })
}

func statusRows(h apiv1.Host) [][]string {
	rows := [][]string{
		{"version", h.Version},
		{"started", localTime(&h.StartedAt)},
		{"processors", describeLoad(h)},
		{"memory", describeMemory(h.Memory)},
		{"disk", fmt.Sprintf("%d MiB free of %d", h.Disk.FreeBytes>>20, h.Disk.TotalBytes>>20)},
		{"sandboxes", describeCounts(h)},
		{"last hour", describeCreates(h.History)},
	}
	for _, r := range h.Runtimes {
		text := fmt.Sprintf("%s (%s), with %d", r.Runtime, r.Isolation, r.Sandboxes)
		if r.Default {
			text += "; the default"
		}
		rows = append(rows, []string{"runtime", text})
	}
	for _, p := range h.Pools {
		rows = append(rows, []string{"pool", fmt.Sprintf("%s on %s, %d vCPU, %d MiB: %d of %d ready", p.Template, p.Runtime, p.VCPU, p.MemoryMiB, p.Ready, p.Wanted)})
	}
	for _, w := range h.Warnings {
		if rows = append(rows, []string{"warning", w.Check + ": " + w.Summary}); w.Fix != "" {
			rows = append(rows, []string{"", "fix: " + w.Fix})
		}
	}
	return rows
}

func describeMemory(m apiv1.HostMemory) string {
	return fmt.Sprintf("%d MiB committed of a budget of %d, %d available, %d in pools",
		m.CommittedBytes>>20, m.BudgetBytes>>20, m.AvailableBytes>>20, m.PoolsBytes>>20)
}

func describeLoad(h apiv1.Host) string {
	if len(h.History) == 0 {
		return fmt.Sprint(h.CPUs)
	}
	return fmt.Sprintf("%d, %.0f%% busy", h.CPUs, h.History[len(h.History)-1].CPUPercent)
}

func describeCounts(h apiv1.Host) string {
	var counts []string
	for _, state := range apiv1.SandboxState("").Values() {
		if count := h.Sandboxes[string(state)]; count > 0 {
			counts = append(counts, fmt.Sprint(count, " ", state))
		}
	}
	if h.Waiting > 0 {
		counts = append(counts, fmt.Sprint(h.Waiting, " waiting for memory"))
	} else if len(counts) == 0 {
		return "none"
	}
	return strings.Join(counts, ", ")
}

func describeCreates(history []apiv1.HostSample) string {
	var creates, hits int
	for _, sample := range history {
		creates, hits = creates+sample.Creates, hits+sample.PoolHits
	}
	return fmt.Sprintf("%d created, %d of them from a pool", creates, hits)
}
