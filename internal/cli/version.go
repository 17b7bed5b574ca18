package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hutch-sandbox/hutch/internal/backup"
	"github.com/hutch-sandbox/hutch/internal/version"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print this program's version, and the newest stored formats that it reads", Args: takes(0, 0)}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(*cobra.Command, []string) error {
		build, formats := version.Current(), backup.Formats()
		if *asJSON {
			return printJSON(struct {
				version.Build
				Formats map[string]int `json:"formats"`
			}{build, formats})
		}
		var listed []string
		for _, name := range slices.Sorted(maps.Keys(formats)) {
			listed = append(listed, fmt.Sprint(name, " ", formats[name]))
		}
		return printTable([][]string{
			{"version", build.Version}, {"commit", cmp.Or(build.Commit, "unknown")}, {"go", build.Go}, {"platform", build.Platform},
			{"formats", strings.Join(listed, ", ")},
		})
	}
	return command
}
