package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

// maxValueBytes is well above the server's limit, which then has the last word.
const maxValueBytes = 64 << 10

func secretCommand(g *globals) *cobra.Command {
	remove := forEach(g, "rm", "Delete secrets that no sandbox uses", (*client.Client).DeleteSecret)
	remove.Use = "rm NAME..."
	return group("secret", "Store values that the gateway adds to sandboxes' requests", secretSetCommand(g), secretLsCommand(g), remove)
}

func secretSetCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use: "set NAME", Short: "Store a secret, whose value is typed or piped in", Args: takes(1, 1),
		Example: `  printenv GITHUB_TOKEN | hutch secret set GITHUB_TOKEN`,
		RunE: func(command *cobra.Command, args []string) error {
			value, err := readValue(command.Context())
			if err != nil {
				return err
			}
			api, err := g.connect(command.Context())
			if err == nil {
				_, err = api.SetSecret(command.Context(), args[0], apiv1.SetSecretRequest{Value: value})
			}
			return err
		},
	}
}

// readValue takes no argument, which other users and the shell's history would see.
func readValue(ctx context.Context) (string, error) {
	clean := func(value []byte) string { return strings.TrimSpace(strings.TrimPrefix(string(value), "\ufeff")) }
	echoing, err := term.GetState(unix.Stdin)
	if err != nil {
		value, err := io.ReadAll(io.LimitReader(os.Stdin, maxValueBytes))
		return clean(value), err
	}
	ctx, interrupts := listenForSignals(ctx)
	defer interrupts.stop()
	fmt.Fprint(stderrLog(), "Value (not shown): ")
	defer fmt.Fprintln(stderrLog())
	var value []byte
	typed := make(chan error, 1)
	go func() {
		var err error
		value, err = term.ReadPassword(unix.Stdin)
		typed <- err
	}()
	select {
	case err := <-typed:
		return clean(value), err
	case <-ctx.Done():
		_ = term.Restore(unix.Stdin, echoing) // the terminal may have gone
		return "", context.Cause(ctx)
	}
}

func secretLsCommand(g *globals) *cobra.Command {
	return listing(g, "List secrets, without their values", (*client.Client).Secrets, []string{"NAME", "SET", "PLACEHOLDER"},
		func(s apiv1.Secret) []string { return []string{s.Name, localTime(&s.UpdatedAt), s.Placeholder} })
}
