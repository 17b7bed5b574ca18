package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

func doctorCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "doctor", Short: "Check what hutch needs of this host, and say how to fix it", Args: takes(0, 0)}
	runtimeOptions := addRuntimeFlags(g, command.Flags())
	asJSON := command.Flags().Bool("json", false, "print a JSON array")
	command.RunE = func(command *cobra.Command, _ []string) error {
		options, err := runtimeOptions()
		if err != nil {
			return err
		}
		options.Log = nil // a row says the same
		runtimes, err := catalog.New(options)
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		findings := slices.Concat(
			doctor.Host(options.Data, doctor.ServeBytes),
			doctor.Installation(options.Data, options.Agent),
			doctor.Runtimes(ctx, runtimes),
			[]doctor.Finding{doctor.DefaultRuntime(ctx, runtimes)},
		)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case *asJSON:
			err = printJSON(findings)
		default:
			err = printTable(findingRows(findings))
		}
		if err == nil && doctor.Verdict(findings) != nil {
			return exitError{code: exitFailure}
		}
		return err
	}
	return command
}

func findingRows(findings []doctor.Finding) (rows [][]string) {
	for _, f := range findings {
		rows = append(rows, []string{string(f.Status), f.Check, f.Summary})
		if f.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + f.Fix})
		}
	}
	return rows
}
