package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/doctor"
	"github.com/hutch-sandbox/hutch/internal/runtime/catalog"
)

const troubleshootingPage = "troubleshooting.md"

func doctorCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "doctor", Short: "Check what hutch needs of this host, and say how to fix it", Args: takes(0, 0)}
	runtimeOptions := addRuntimeFlags(g, command.Flags())
	asJSON := command.Flags().Bool("json", false, "print a JSON array")
	command.RunE = func(command *cobra.Command, _ []string) error {
		options, err := runtimeOptions()
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		findings, err := examine(ctx, options)
		switch {
		case err != nil:
			return err
		case *asJSON:
			err = printJSON(findings)
		default:
			err = printFindings(findings)
		}
		if err == nil && doctor.Verdict(findings) != nil {
			return exitError{code: exitFailure}
		}
		return err
	}
	return command
}

func examine(ctx context.Context, options catalog.Options) ([]doctor.Finding, error) {
	options.Log = nil // a row says the same
	runtimes, err := catalog.New(options)
	if err != nil {
		return nil, err
	}
	findings := slices.Concat(
		doctor.Host(options.Data, doctor.ServeBytes),
		doctor.Installation(options.Data, options.Agent),
		doctor.Runtimes(ctx, runtimes),
		[]doctor.Finding{doctor.DefaultRuntime(ctx, runtimes)},
	)
	return findings, context.Cause(ctx)
}

func printFindings(findings []doctor.Finding) error {
	var rows [][]string
	var problems []string
	for _, f := range findings {
		rows = append(rows, []string{string(f.Status), f.Check, f.Summary})
		if f.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + f.Fix})
		}
		if f.Status != doctor.OK {
			problems = append(problems, f.Check)
		}
	}
	if err := printTable(rows); err != nil || len(problems) == 0 {
		return err
	}
	return printLines("", "For more, see "+troubleshootingPage+" in hutch's docs, under "+strings.Join(problems, ", ")+".")
}
