package cli

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func networkCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "network ID", Short: "List where a sandbox has connected, and what was denied", Args: takes(1, 1),
		Example: examples(
			`hutch network $id --outcome denied`,
			`hutch network $id --policy >policy.json`,
		),
	}
	outcomes := command.Flags().StringSlice("outcome", nil, "only those that were allowed, denied, learned or failed")
	showPolicy := command.Flags().Bool("policy", false, "print its policy instead, as --network-policy reads it")
	asJSON := command.Flags().Bool("json", false, "print a JSON array")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		} else if *showPolicy {
			policy, err := api.NetworkPolicy(command.Context(), args[0])
			if err != nil {
				return err
			}
			return printJSON(policy)
		}
		return printList(api.NetworkEvents(command.Context(), args[0], *outcomes...), *asJSON, []string{"LAST", "COUNT", "DECISION"},
			func(e apiv1.NetworkEvent) []string {
				return []string{localTime(&e.LastAt), fmt.Sprint(e.Count), describeDecision(e.EgressDecision)}
			})
	}
	return command
}

// printList prints a table, or else a JSON array.
func printList[Item any](items iter.Seq2[Item, error], asJSON bool, header []string, row func(Item) []string) error {
	all, rows := []Item{}, [][]string{header}
	for item, err := range items {
		if err != nil {
			return err
		}
		all, rows = append(all, item), append(rows, row(item))
	}
	if asJSON {
		return printJSON(all)
	}
	return printTable(rows)
}

func describeEgress(report apiv1.EgressReport) (lines []string) {
	for _, denial := range report.EgressDenied {
		if line := describeDecision(denial); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if len(report.EgressLearned) > 0 {
		lines = append(lines, "this needed "+allowFlags(report.EgressLearned...))
	}
	return lines
}

func describeDecision(d apiv1.EgressDecision) string {
	if d.Allow == "" {
		return d.Message
	}
	return d.Message + "; to allow it: " + allowFlags(d.Allow)
}

// allowFlags can be pasted into a shell. The guest chose the names, but a clean one has nothing that a shell would read.
func allowFlags(rules ...string) string {
	flags := make([]string, len(rules))
	for i, rule := range rules {
		if flags[i] = "--allow " + rule; strings.Contains(rule, "[") {
			flags[i] = "--allow '" + rule + "'"
		}
	}
	return strings.Join(flags, " ")
}
