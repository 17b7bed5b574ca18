package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

const overview = `hutch runs untrusted code in sandboxes on your own Linux machine: microVMs, or gVisor where there is no KVM.

With HUTCH_URL and HUTCH_TOKEN set, commands use that server, and need no root. Otherwise they need root, and use
the server of the data folder, which they start if none runs.`

const firstSteps = `  sudo hutch setup
  sudo hutch run -- python -c 'print(6 * 7)'`

// helpGroups sort the commands in the help. One that is not here is listed after them.
var helpGroups = []struct{ title, commands string }{
	{"Run code", "run exec shell code ps attach"},
	{"Manage sandboxes", "create ls inspect stats update pause suspend wake stop start rm"},
	{"Fork and roll back", "fork snapshot rollback"},
	{"Files and templates", "cp volume template"},
	{"Network and ports", "network secret forward preview"},
	{"Connect other clients", "env mcp"},
	{"Control access", "project token audit"},
	{"See what goes on", "console status webhook"},
	{"Run a host", "setup doctor serve node backup restore migrate verify bench version"},
}

// Commands returns the tree of commands, from which the manual is made.
func Commands() *cobra.Command { return newRoot(true) }

func arrangeHelp(root *cobra.Command) {
	root.Long, root.Example = overview, firstSteps
	for _, group := range helpGroups {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, command := range root.Commands() {
			if slices.Contains(strings.Fields(group.commands), command.Name()) {
				command.GroupID = group.title
			}
		}
	}
}

func examples(lines ...string) string { return "  " + strings.Join(lines, "\n  ") }
