package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/apiv1"
)

const loginShell = `command -v bash >/dev/null && exec bash -l; exec sh -l`

func shellCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "shell ID", Short: "Open a shell in a sandbox", Args: takes(1, 1), Annotations: map[string]string{passesExitCode: "yes"},
	}
	user := command.Flags().StringP("user", "u", "", "NAME or UID; by default the template's")
	command.RunE = func(command *cobra.Command, args []string) error {
		request := apiv1.CreateCommandRequest{Command: []string{"sh", "-c", loginShell}, User: *user}
		addTerminal(&request)
		return g.execute(command.Context(), args[0], request)
	}
	return command
}

func attachCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use: "attach ID PROCESS", Short: "Follow a command from its oldest kept output; leaving does not end it", Args: takes(2, 2),
		Annotations: map[string]string{passesExitCode: "yes"},
	}
	stdin := command.Flags().BoolP("interactive", "i", false, "pass standard input on, as is always done for a terminal")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		session, err := api.Session(ctx, args[0], args[1])
		if err != nil {
			return err
		}
		how := apiv1.CreateCommandRequest{Stdin: *stdin}
		if session.Kind == "terminal" {
			addTerminal(&how)
		}
		followed, err := api.Command(ctx, args[0], args[1])
		if err == nil {
			_, err = waking(ctx, api, args[0], func() (any, error) { return nil, passThrough(ctx, followed, how) })
		}
		return err
	}
	return command
}

func psCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "ps ID", Short: "List the commands that run in a sandbox", Args: takes(1, 1)}
	asJSON := command.Flags().Bool("json", false, "print a JSON array")
	command.RunE = func(command *cobra.Command, args []string) error {
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		processes, rows := []apiv1.Process{}, [][]string{{"PROCESS", "PID", "USER", "COMMAND"}}
		for p, err := range api.Processes(command.Context(), args[0]) {
			if err != nil {
				return err
			}
			processes, rows = append(processes, p), append(rows, []string{p.ProcessID, fmt.Sprint(p.PID), shown(p.User), strings.Join(p.Command, " ")})
		}
		if *asJSON {
			return printJSON(processes)
		}
		return printTable(rows)
	}
	return command
}
