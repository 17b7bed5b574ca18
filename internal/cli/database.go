package cli

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/server"
	"github.com/hutch-sandbox/hutch/internal/store/postgres"
)

// databaseURL is a flag that never shows its password. So Set takes any text, since pflag would repeat one that is refused.
type databaseURL struct{ url *string }

func (d databaseURL) Set(text string) error {
	*d.url = text
	return nil
}

func (d databaseURL) String() string {
	name, _ := postgres.Describe(*d.url) // whoever uses the URL says what is wrong with it
	return name
}

func (databaseURL) Type() string { return "URL" }

func addDatabaseSetting(flags *pflag.FlagSet, url *string, usage string) {
	flags.Var(databaseURL{url}, "database", usage)
	asSettings(flags, "database")
}

func migrateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "migrate", Short: "Move a stopped server's records from SQLite to PostgreSQL", Args: takes(0, 0)}
	command.Example = examples("sudo hutch migrate --database postgres://hutch@db.example.com/hutch")
	var url string
	addDatabaseSetting(command.Flags(), &url, "an empty database, as postgres://USER@HOST/DATABASE")
	asJSON := command.Flags().Bool("json", false, "print the number of rows in each table as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		data, err := datadir.At(g.data)
		if err != nil {
			return err
		} else if url == "" {
			return errors.New("say where to: give a URL in the configuration file's database, HUTCH_DATABASE or --database")
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		counts, err := server.Migrate(ctx, data, url)
		if err != nil {
			return err
		}
		say("the records are in PostgreSQL: give the server the same database from now on. %s is kept, and no longer used", data.Database())
		if *asJSON {
			return printJSON(map[string]any{"rows": counts})
		}
		rows := [][]string{{"TABLE", "ROWS"}}
		for _, table := range slices.Sorted(maps.Keys(counts)) {
			rows = append(rows, []string{table, strconv.FormatInt(counts[table], 10)})
		}
		return printTable(rows)
	}
	return command
}
