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

func addSecretsKeySetting(flags *pflag.FlagSet, file *string) {
	flags.StringVar(file, "secrets-key", "", "the file of the key that encrypts secrets; by default secrets.key in the data folder")
	asSettings(flags, "secrets-key")
}

func migrateCommand(g *globals) *cobra.Command {
	command := &cobra.Command{Use: "migrate", Short: "Move a stopped server's records to PostgreSQL, and its files to a bucket", Args: takes(0, 0)}
	command.Example = examples(
		"sudo hutch migrate --database postgres://hutch@db.example.com/hutch",
		"sudo hutch migrate --database postgres://hutch@db.example.com/hutch --blobs 's3://hutch/prod?endpoint=https://s3.example.com'",
	)
	var m server.Migration
	addDatabaseSetting(command.Flags(), &m.Database, "an empty database, as postgres://USER@HOST/DATABASE")
	addBlobsSettings(command.Flags(), &m.Blobs)
	addSecretsKeySetting(command.Flags(), &m.SecretsKey)
	asJSON := command.Flags().Bool("json", false, "print the number of rows in each table as JSON")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if m.Data, err = datadir.At(g.data); err != nil {
			return err
		} else if m.Database == "" && m.Blobs.URL == "" {
			return errors.New("say where to: give a URL in the configuration file's database, HUTCH_DATABASE or --database, or a bucket in --blobs")
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		done, err := server.Migrate(ctx, m)
		if err != nil {
			return err
		} else if done.Records {
			say("the records are in PostgreSQL: give the server the same database from now on. %s is kept, and no longer used", m.Data.Database())
		}
		if f := done.Files; f != nil {
			say("the templates, %d snapshots and %d volumes are in the bucket: give the server the same --blobs from now on. "+
				"%s is now a node's folder, with %d sandboxes", f.Snapshots, f.Volumes, m.Data, f.Sandboxes)
		}
		if *asJSON {
			return printJSON(map[string]any{"rows": done.Rows})
		} else if len(done.Rows) == 0 {
			return nil
		}
		rows := [][]string{{"TABLE", "ROWS"}}
		for _, table := range slices.Sorted(maps.Keys(done.Rows)) {
			rows = append(rows, []string{table, strconv.FormatInt(done.Rows[table], 10)})
		}
		return printTable(rows)
	}
	return command
}
