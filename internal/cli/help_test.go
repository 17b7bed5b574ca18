package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestTheHelpShowsEveryCommandOnce(t *testing.T) {
	root := Commands()
	root.AddCommand(&cobra.Command{Use: "ungrouped", Run: func(*cobra.Command, []string) {}})
	help := root.UsageString()
	for _, command := range root.Commands() {
		if n := strings.Count(help, "\n  "+command.Name()+" "); n != 1 && !command.Hidden {
			t.Errorf("%s is listed %d times", command.Name(), n)
		}
	}
	for _, group := range helpGroups {
		for name := range strings.FieldsSeq(group.commands) {
			if command, _, err := root.Find([]string{name}); err != nil || command.GroupID != group.title {
				t.Errorf("%s is not in the group %q: %v", name, group.title, err)
			}
		}
	}
}
