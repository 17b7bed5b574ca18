package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
)

const (
	// defaultMaxCopyMiB keeps a guest from filling the host's disk with endless data.
	defaultMaxCopyMiB = 32 << 10
	maxCopyFlag       = "max-copy-mib"
	// standardStream stands for stdin or stdout.
	standardStream = "-"
)

func addMaxCopyFlag(flags *pflag.FlagSet, value *uint32) {
	flags.Uint32Var(value, maxCopyFlag, defaultMaxCopyMiB, "the most that one copy out of the sandbox may write, or 0 for no limit")
	asSettings(flags, maxCopyFlag)
}

func fileCommands(g *globals) []*cobra.Command {
	command := &cobra.Command{
		Use:   "cp [flags] SOURCE... ID:DESTINATION | ID:SOURCE... DESTINATION",
		Short: "Copy files or directories into or out of a sandbox",
		Long: `Copy files or directories into or out of a sandbox, waking that if it is paused or suspended.

A source goes into a destination that is a directory or ends in "/", and otherwise becomes the destination.
Several sources need a directory. DIR/. is what is in DIR, ID:~ is the user's home, and "-" is stdin or stdout.`,
		Example:               "  hutch cp project $id:\n  hutch cp $id:project/dist/. out",
		Args:                  takes(2, math.MaxInt),
		DisableFlagsInUseLine: true,
	}
	var access apiv1.FileAccess
	var maxMiB uint32
	command.Flags().StringVarP(&access.User, "user", "u", "", "whose permissions apply in the sandbox; by default the template's user")
	addMaxCopyFlag(command.Flags(), &maxMiB)
	command.RunE = func(command *cobra.Command, args []string) error {
		fromID, sources, err := splitSources(args[:len(args)-1])
		toID, to := splitLocation(args[len(args)-1])
		switch {
		case err != nil:
			return err
		case (fromID == "") == (toID == ""):
			return errors.New("either the source or the destination must be ID:PATH, and not both: write a local name that has a colon as ./NAME")
		case slices.Contains(args, ""):
			return errEmptyPath
		}
		api, err := g.connect(command.Context())
		if err != nil {
			return err
		}
		ctx, interrupts := listenForSignals(command.Context())
		defer interrupts.stop()
		id := cmp.Or(fromID, toID)
		if err := wakeIfAsleep(ctx, api, id); err != nil {
			return err
		}
		c := copier{api: api, id: id, access: access, maxMiB: maxMiB}
		copyOne, intoDirectory := c.out, to == standardStream || isLocalDirectory(to)
		if toID != "" {
			copyOne, intoDirectory = c.in, len(sources) > 1 && c.isDirectory(ctx, to)
		}
		// With `hutch cp ID:a ID:b c`, the second would silently replace the first.
		if len(sources) > 1 && !intoDirectory {
			return fmt.Errorf("several sources need a directory, and %s is none: end it with / to make one", to)
		}
		for _, from := range sources {
			if err := copyOne(ctx, from, to); err != nil {
				return outcome(ctx, apiv1.Exit{}, err)
			}
		}
		return nil
	}
	return []*cobra.Command{command}
}

var errEmptyPath = errors.New("a path is empty: write . for the current directory")

func splitSources(arguments []string) (id string, paths []string, err error) {
	id, _ = splitLocation(arguments[0])
	for _, argument := range arguments {
		other, path := splitLocation(argument)
		if other != id {
			return "", nil, errors.New("the sources must all be local, or all in one sandbox: write a local name that has a colon as ./NAME")
		}
		paths = append(paths, path)
	}
	return id, paths, nil
}

// splitLocation reads ID:PATH as scp does: a colon after a slash is part of a local name.
func splitLocation(argument string) (id, path string) {
	id, path, found := strings.Cut(argument, ":")
	if !found || id == "" || strings.Contains(id, "/") {
		return "", argument
	}
	return id, cmp.Or(path, ".")
}

func wakeIfAsleep(ctx context.Context, api *client.Client, id string) error {
	sandbox, err := api.Sandbox(ctx, id)
	if err == nil && (sandbox.State == apiv1.StatePaused || sandbox.State == apiv1.StateSuspended) {
		return api.Wake(ctx, id, apiv1.WakeRequest{})
	}
	return err
}

// copyFlags are run's --copy-in and --copy-out.
type copyFlags struct {
	in, out []string
	maxMiB  uint32
}

func addCopyFlags(flags *pflag.FlagSet) *copyFlags {
	var f copyFlags
	flags.StringArrayVar(&f.in, "copy-in", nil, "first copy a file, or what is in a directory, to the command's directory or to DIR: `PATH[:DIR]`")
	flags.StringArrayVar(&f.out, "copy-out", nil, "afterwards copy a file or a directory to the current directory or to DIR: `PATH[:DIR]`")
	addMaxCopyFlag(flags, &f.maxMiB)
	return &f
}

func (f *copyFlags) copier(api *client.Client, id string, launch apiv1.CreateCommandRequest) copier {
	return copier{api: api, id: id, access: apiv1.FileAccess{User: launch.User, Cwd: launch.Cwd}, maxMiB: f.maxMiB}
}

// splitCopy reads PATH[:DIR] at its last colon, so that a path which has one can be given with a directory.
func splitCopy(argument string) (path, dir string) {
	at := strings.LastIndex(argument, ":")
	if at < 0 {
		return argument, "./"
	} else if argument[at+1:] == standardStream {
		return argument[:at], standardStream
	}
	return argument[:at], strings.TrimSuffix(cmp.Or(argument[at+1:], "."), "/") + "/"
}

// check finds what it can before the command runs, since the results of a copy that fails afterwards are lost.
func (f *copyFlags) check() error {
	for _, argument := range f.in {
		if from, to := splitCopy(argument); from == "" {
			return fmt.Errorf("--copy-in: %w", errEmptyPath)
		} else if from == standardStream || to == standardStream {
			return errors.New("--copy-in takes no -: pass stdin to the command with -i")
		}
	}
	for _, argument := range f.out {
		from, to := splitCopy(argument)
		if from == "" {
			return fmt.Errorf("--copy-out: %w", errEmptyPath)
		} else if _, err := os.Stat(to); to != standardStream && err != nil && !errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("--copy-out %s: %w", argument, err)
		}
	}
	return nil
}

// copyIn comes before the command, whose user and directory it takes.
func (f *copyFlags) copyIn(ctx context.Context, api *client.Client, id string, launch apiv1.CreateCommandRequest) error {
	if err := f.check(); err != nil {
		return err
	}
	for _, argument := range f.in {
		from, to := splitCopy(argument)
		if info, err := os.Stat(from); err == nil && info.IsDir() {
			from += "/."
		}
		if err := f.copier(api, id, launch).in(ctx, from, to); err != nil {
			return fmt.Errorf("--copy-in %s: %w", argument, err)
		}
	}
	return nil
}

// copyOut comes after the command has exited, with whatever code. One path that is missing does not cost the others.
func (f *copyFlags) copyOut(ctx context.Context, api *client.Client, id string, launch apiv1.CreateCommandRequest) (failures error) {
	for _, argument := range f.out {
		from, to := splitCopy(argument)
		if err := f.copier(api, id, launch).out(ctx, from, to); err != nil {
			failures = errors.Join(failures, fmt.Errorf("--copy-out %s: %w", argument, err))
		}
	}
	return failures
}
