package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/verify"
)

func verifyCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "verify", Short: "Try the server's boundary with real guests, and say what holds", Args: takes(0, 0),
		Example: examples(`sudo hutch verify --strict`, `sudo --preserve-env=HUTCH_TOKEN hutch verify --url https://hutch.example.com`),
	}
	flags := command.Flags()
	runtimeName := flags.String("runtime", "", "the runtime to try; by default the server's")
	only := flags.StringSlice("only", nil, "make only these checks: "+strings.Join(verify.Names(), ", "))
	strict := flags.Bool("strict", false, "fail if a check is skipped")
	asJSON := flags.Bool("json", false, "print a JSON array")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		server, err := g.findServer(ctx)
		if err != nil {
			return err
		}
		target := verify.Target{URL: server.url, Token: server.token, HTTP: server.through, Runtime: *runtimeName}
		if target.API, err = server.client(g.project); err != nil {
			return err
		} else if target.Data, err = datadir.At(g.data); err != nil {
			return err
		}
		results, counts := []verify.Result{}, map[verify.Status]int{}
		width := len(slices.MaxFunc(verify.Names(), func(a, b string) int { return len(a) - len(b) }))
		err = verify.Run(ctx, target, *only, func(r verify.Result) {
			results, counts[r.Status] = append(results, r), counts[r.Status]+1
			if !*asJSON {
				_ = printLines(fmt.Sprintf("%s  %-*s  %s", r.Status, width, r.Check, r.Detail)) // the last line would fail too
			}
		})
		if err == nil && *asJSON {
			err = printJSON(results)
		} else if err == nil {
			err = printLines("", fmt.Sprintf("%d passed, %d failed, %d skipped%s",
				counts[verify.Passed], counts[verify.Failed], counts[verify.Skipped], triedOn(results)))
		}
		if err == nil && (counts[verify.Failed] > 0 || *strict && counts[verify.Skipped] > 0) {
			return exitError{code: exitFailure}
		}
		return err
	}
	return command
}

func triedOn(results []verify.Result) string {
	at := slices.IndexFunc(results, func(r verify.Result) bool { return r.Runtime != "" })
	if at < 0 {
		return ""
	}
	words := fmt.Sprintf(", on %s (%s)", results[at].Runtime, results[at].Isolation)
	if results[at].Isolation == string(runtime.IsolationEmulatedVM) {
		words += ". Emulation is not a security boundary, whatever passes."
	}
	return words
}
