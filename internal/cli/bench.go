package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/bench"
)

func benchCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "bench", Short: "Measure how fast the server is, from here", Args: takes(0, 0)}
	flags := command.Flags()
	var target bench.Target
	o := bench.Options{Progress: func(text string) { say("%s", text) }}
	flags.StringVar(&target.Template, "template", apiv1.DefaultTemplate, "the template")
	flags.StringVar(&target.Runtime, "runtime", "", "auto, firecracker, qemu or gvisor; by default the server's")
	flags.IntVar(&o.Runs, "runs", 20, "the samples in each row")
	flags.IntVar(&o.Concurrency, "concurrency", 4, "how many go at once, in each measure's second row; 1 leaves that out")
	flags.StringSliceVar(&o.Only, "only", nil, "make only these measures: "+strings.Join(bench.Names(), ", "))
	megabytes := flags.Uint32("transfer", 32, "the `MB` that each sample of a rate moves")
	asJSON := flags.Bool("json", false, "print JSON")
	asSettings(flags, "runtime")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		server, err := g.findServer(ctx)
		if err != nil {
			return err
		} else if _, err := server.client(g.project); err != nil { // which says what to do without a token
			return err
		}
		target.URL, target.Token, target.HTTP, target.Project = server.url, server.token, server.through, g.project
		o.TransferBytes = int64(*megabytes) * 1e6
		report, err := bench.Run(ctx, target, o)
		if err == nil && *asJSON {
			err = printJSON(report)
		} else if err == nil {
			err = printBench(report)
		}
		if err == nil && slices.ContainsFunc(report.Results, func(r bench.Result) bool { return r.Failed }) {
			return exitError{code: exitFailure}
		}
		return err
	}
	return command
}

func printBench(report bench.Report) error {
	if err := printLines(fmt.Sprintf("%s on %s (%s)", report.Template, report.Runtime, report.Isolation), ""); err != nil {
		return err
	}
	rows := [][]string{{"MEASURE", "POOL", "AT ONCE", "SAMPLES", "P50", "P95", "P99", "UNIT"}}
	stages := [][]string{{"STAGES OF A CREATE", "AT ONCE", "P50 AT THE SERVER, IN MS"}}
	seen := map[string]bool{}
	for _, r := range report.Results {
		figures, atOnce := []string{"-", "-", "-"}, strconv.Itoa(r.Concurrency)
		if r.Percentiles != nil {
			figures = []string{bench.Figure(r.P50), bench.Figure(r.P95), bench.Figure(r.P99)}
		}
		rows = append(rows, slices.Concat([]string{r.Measure, r.Pool, atOnce, strconv.Itoa(r.Samples)}, figures, []string{unitAndNote(r)}))
		// Three measures create, and in the same way.
		if len(r.Stages) > 0 && !seen[r.Pool+atOnce] {
			seen[r.Pool+atOnce], stages = true, append(stages, []string{"pool " + r.Pool, atOnce, listStages(r.Stages)})
		}
	}
	if err := printTable(rows); err != nil || len(seen) == 0 {
		return err
	}
	return cmp.Or(printLines(""), printTable(stages))
}

func unitAndNote(r bench.Result) string {
	switch {
	case r.Failed:
		return fmt.Sprintf("%-4s  failed: %s", r.Unit, r.Note)
	case r.Note != "":
		return fmt.Sprintf("%-4s  %s", r.Unit, r.Note)
	}
	return r.Unit
}

func listStages(stages []bench.Stage) string {
	var words []string
	for _, stage := range stages {
		words = append(words, stage.Name+" "+bench.Figure(stage.MS))
	}
	return strings.Join(words, ", ")
}
