package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

func lsCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "ls", Short: "List sandboxes, newest first", Args: takes(0, 0),
		Example: examples(
			`hutch ls --state running,paused`,
			`hutch ls -q --metadata job=42`,
		),
	}
	asJSON := command.Flags().Bool("json", false, "print a JSON array")
	quiet := command.Flags().BoolP("quiet", "q", false, "print the IDs alone")
	states := command.Flags().StringSlice("state", nil, "only those in one of these states")
	var metadata pairs
	command.Flags().Var(&metadata, "metadata", "only those with this label")
	command.MarkFlagsMutuallyExclusive("json", "quiet")
	command.RunE = func(command *cobra.Command, _ []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		sandboxes := []apiv1.Sandbox{}
		filter := client.Filter{Metadata: metadata.values}
		for _, state := range *states {
			filter.States = append(filter.States, apiv1.SandboxState(state))
		}
		for sandbox, err := range api.Find(command.Context(), filter) {
			if err != nil {
				return err
			}
			sandboxes = append(sandboxes, sandbox)
		}
		if *asJSON {
			return printJSON(sandboxes)
		}
		return printTable(listRows(sandboxes, *quiet))
	}
	return command
}

func listRows(sandboxes []apiv1.Sandbox, quiet bool) (rows [][]string) {
	if !quiet {
		rows = append(rows, []string{"ID", "STATE", "TEMPLATE", "RUNTIME", "ISOLATION", "CREATED", "NAME"})
	}
	for _, s := range sandboxes {
		row := []string{s.ID, string(s.State), s.Template, s.Runtime, s.Isolation, localTime(&s.CreatedAt), shown(s.Name)}
		if quiet {
			row = row[:1]
		}
		rows = append(rows, row)
	}
	return rows
}

func inspectCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "inspect ID", Short: "Describe a sandbox", Args: takes(1, 1)}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		sandbox, err := api.Sandbox(command.Context(), args[0])
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(sandbox)
		}
		return printTable(inspectRows(sandbox))
	}
	return command
}

func inspectRows(s apiv1.Sandbox) [][]string {
	state, idle := string(s.State), "never"
	for _, condition := range s.Conditions {
		if condition.Message != "" {
			state += " (" + condition.Message + ")"
		}
	}
	if s.IdleTimeout != nil {
		idle = fmt.Sprintf("%s after %s", shown(s.IdleAction), time.Duration(*s.IdleTimeout))
	}
	if policy := s.AutoLifecycle; policy != nil && len(policy.Stages) > 0 {
		var stages []string
		for _, stage := range policy.Stages {
			stages = append(stages, fmt.Sprintf("%s after %s", stage.Action, time.Duration(stage.At)))
		}
		idle = strings.Join(stages, ", ")
	}
	rows := [][]string{
		{"id", s.ID},
		{"name", shown(s.Name)},
		{"state", state},
		{"template", s.Template + " (" + s.TemplateDigest + ")"},
		{"runtime", s.Runtime},
		{"isolation", s.Isolation},
		{"size", fmt.Sprintf("%d vCPU, %d MiB of memory, %d MiB of disk", s.Size.VCPU, s.Size.MemoryMiB, s.Size.DiskMiB)},
		{"created", localTime(&s.CreatedAt)},
		{"deadline", localTime(s.Deadline)},
		{"when idle", idle},
	}
	if s.ParentID != "" {
		rows = append(rows, []string{"copy of", strings.TrimSpace(s.ParentID + " " + s.SnapshotID)})
	}
	if s.Node != "" {
		rows = append(rows, []string{"node", s.Node})
	}
	for _, label := range sortedPairs(s.NodeSelector) {
		rows = append(rows, []string{"node selector", label})
	}
	for _, label := range sortedPairs(s.Metadata) {
		rows = append(rows, []string{"metadata", label})
	}
	return rows
}

func statsCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "stats ID", Short: "Say what a running sandbox uses", Args: takes(1, 1)}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		stats, err := api.Stats(command.Context(), args[0])
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(stats)
		}
		return printTable([][]string{
			{"processor time", (time.Duration(stats.CPUUsageUsec) * time.Microsecond).String()},
			{"memory", fmt.Sprintf("%d of %d MiB", stats.MemoryCurrent>>20, stats.MemoryMax>>20)},
			{"memory on the host", fmt.Sprintf("%d MiB", stats.HostMemoryBytes>>20)},
			{"disk", fmt.Sprintf("%d of %d MiB", stats.DiskCurrent>>20, stats.DiskMax>>20)},
			{"processes", fmt.Sprint(stats.PIDsCurrent)},
			{"network", fmt.Sprintf("%d bytes sent, %d received", stats.NetworkTxBytes, stats.NetworkRxBytes)},
			{"connections", fmt.Sprintf("%d open, %d in all, %d denied; %d UDP flows",
				stats.TCPActiveConnections, stats.TCPTotalConnections, stats.TCPDeniedConnections, stats.UDPActiveMappings)},
			{"look-ups", fmt.Sprintf("%d in all, %d denied", stats.DNSQueries, stats.DNSDeniedQueries)},
		})
	}
	return command
}

func shown[T ~string](text *T) string {
	if text == nil {
		return "-"
	}
	return string(*text)
}

func localTime(t *time.Time) string {
	if t == nil {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}
