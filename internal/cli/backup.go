package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hutch-sandbox/hutch/internal/backup"
	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/server"
)

// exitIncomplete is for a backup that was written, and that lacks a sandbox's files.
const exitIncomplete = 3

func backupCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the data folder to one new file, while the server and its sandboxes run on",
		Long: "Write the data folder to one new file, or with - to standard output, while the server and its sandboxes run on.\n" +
			"Each sandbox in memory pauses while it is copied. The file has the keys and the admin token, and is not encrypted.\n" +
			"The exit code is 3 if the file was written but lacks a sandbox.",
		Example: examples("hutch backup /srv/hutch.backup", "hutch backup - | gpg --encrypt --recipient ops >hutch.backup.gpg"),
		Args:    takes(1, 1),
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		manifest, err := g.writeBackup(ctx, args[0])
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if describeBackup("backed up", manifest); len(manifest.Missing) > 0 {
			return exitError{code: exitIncomplete}
		}
		return nil
	}
	return command
}

func (g *globals) writeBackup(ctx context.Context, path string) (manifest backup.Manifest, err error) {
	switch {
	case g.url != "":
		return manifest, errors.New("a backup is made as root on the server's own host: give --url '' to overrule HUTCH_URL and the key url")
	case path == standardStream && term.IsTerminal(int(exactStdout().Fd())):
		return manifest, errors.New("a backup is not for a terminal: name a file, or redirect the output")
	case path != standardStream && fsutil.Exists(path):
		return manifest, fmt.Errorf("%s exists, and a backup replaces nothing: name a new file", path)
	case !fsutil.Exists(filepath.Dir(path)):
		return manifest, fmt.Errorf("there is no folder %s", filepath.Dir(path))
	}
	local, err := g.findServer(ctx)
	if err != nil {
		return manifest, err
	}
	fetch := func(w io.Writer) (err error) {
		manifest, err = server.FetchBackup(ctx, local.through, local.token, w)
		return err
	}
	if path == standardStream {
		err = fetch(exactStdout())
	} else {
		err = fsutil.WriteAtomic(path, 0o600, fetch)
	}
	return manifest, err
}

func restoreCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty data folder from a backup",
		Long: "Fill an empty data folder from a backup, or with - from standard input. If any of it is damaged, nothing is left.\n" +
			"A backup has programs that the server runs as root, so restore only your own.",
		Example: examples("hutch restore --data /srv/hutch /srv/hutch.backup", "hutch restore --check /srv/hutch.backup"),
		Args:    takes(1, 1),
	}
	check := command.Flags().Bool("check", false, "only verify the backup, and write nothing")
	asJSON := command.Flags().Bool("json", false, "print the backup's manifest")
	command.RunE = func(command *cobra.Command, args []string) error {
		data, err := datadir.At(g.data)
		if !*check && os.Geteuid() != 0 {
			return errors.New("a data folder has to be root's: run this with sudo")
		}
		file := os.Stdin
		if err == nil && args[0] != standardStream {
			file, err = os.Open(args[0])
		}
		if err != nil {
			return err
		}
		defer file.Close()
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		var manifest backup.Manifest
		verb := "restored"
		if *check {
			manifest, err = backup.Check(interruptible(ctx, file))
			verb = "verified"
		} else {
			manifest, err = backup.Restore(interruptible(ctx, file), data)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		} else if describeBackup(verb, manifest); *asJSON {
			return printJSON(manifest)
		}
		return nil
	}
	return command
}

// interruptible ends with ctx, even while a pipe has nothing to read.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(w, from)
		w.CloseWithError(err)
	}()
	return r
}

func describeBackup(verb string, m backup.Manifest) {
	say("%s the state of %s (sandboxes: %d, snapshots: %d, volumes: %d)", verb, m.TakenAt.Format(time.RFC3339), m.Sandboxes, m.Snapshots, m.Volumes)
	if len(m.Live) > 0 {
		say("these were in memory, and are suspended after a restore: %s", strings.Join(m.Live, " "))
	}
	for _, id := range slices.Sorted(maps.Keys(m.Missing)) {
		say("WARNING: the backup lacks the files of %s, which is failed after a restore: %s", id, m.Missing[id])
	}
	if m.SecretsKey != "" {
		say("warning: the backup lacks the key of the secrets, which is kept apart in %s", m.SecretsKey)
	}
}
